"""How each language spells a type, a name, a string and a comment, as filters for its templates."""
