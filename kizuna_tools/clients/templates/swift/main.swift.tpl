// Needs Swift 5.9, and only Foundation.

import Foundation
#if canImport(FoundationNetworking)
import FoundationNetworking
#endif

{% include "types" %}
{% include "tools" %}
{% include "events" %}
{% include "rows" %}
{% include "answers" %}
{% include "client" %}
{% include "wire" %}
{% include "json" %}
