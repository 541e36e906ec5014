"""Text that would show, or run, if a page took it for HTML."""

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
