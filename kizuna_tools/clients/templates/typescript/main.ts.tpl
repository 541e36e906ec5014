/* eslint-disable */

{% include "types" %}
{% include "events" %}
{% include "rows" %}
{% include "answers" %}
{% include "client" %}
{% include "wire" %}
