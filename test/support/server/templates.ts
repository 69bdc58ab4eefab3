/** Small templates, each with the habits of a family of real ones. */

export const controlTokens = [
  ...['im_start', 'im_end', 'start', 'message', 'eom', 'eot', 'channel', 'constrain', 'end', 'call', 'return'].map(
    (name) => `<|${name}|>`,
  ),
  ...['turn', 'channel', 'tool_call', 'tool_response'].flatMap((name) => [`<|${name}>`, `<${name}|>`]),
  '<|"|>',
  ...['TOOL_CALLS', 'CALL_ID', 'ARGS', 'THINK', '/THINK', 'INST', '/INST'].map((name) => `[${name}]`),
];

/** Lines are joined without their indentation, and `\n` in the text is a newline. */
const template = (text: TemplateStringsArray) => text.raw[0].replace(/\n\s*/g, '').replaceAll('\\n', "{{ '\\n' }}");

/** Ignores tools, and prints any role. */
export const plainTemplate = template`
  {% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}
  {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}`;

/** Think tags and JSON calls. Drops past reasoning, and roles that it does not know. */
export const thinkTemplate = template`
  {% if tools %}<|im_start|>system\n{% for tool in tools %}{{ tool | tojson }}{% endfor %}<|im_end|>\n{% endif %}
  {% for m in messages if m.role in ['system', 'user', 'assistant', 'tool'] %}
    <|im_start|>{{ m.role }}{% if m.role == 'tool' %} {{ m.name }}{% endif %}\n{{ '' + m.content }}
    {% for call in m.tool_calls %}
      <tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>
    {% endfor %}<|im_end|>\n
  {% endfor %}
  {% if add_generation_prompt %}
    <|im_start|>assistant\n{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}
  {% endif %}`;

/** Messages with recipients. Repeats the tools in every system message, and prints the date. */
export const recipientTemplate = template`
  <|start|>system<|message|>{{ strftime_now('%d %b %Y') }}, {{ reasoning_strength or 'high' }}
  {% if tools and messages[0].role != 'system' %}{{ tools | tojson }}{% endif %}<|eot|>
  {% for m in messages %}
    {% if m.role == 'assistant' %}
      {% if m.reasoning_content %}<|start|>assistant to=self<|message|>{{ m.reasoning_content }}<|eom|>{% endif %}
      {% for call in m.tool_calls %}
        <|start|>assistant to={{ call.function.name }}<|message|><atem:invoke name="{{ call.function.name }}">
        {% for key, value in call.function.arguments.items() %}
          <atem:parameter name="{{ key }}">{{ value }}</atem:parameter>
        {% endfor %}</atem:invoke><|eot|>
      {% else %}<|start|>assistant to=user<|message|>{{ m.content }}<|eot|>{% endfor %}
    {% else %}
      <|start|>{{ m.role }}{% if m.role == 'tool' %} {{ m.name }}{% endif %}<|message|>{{ m.content }}
      {% if m.role == 'system' and tools %}{{ tools | tojson }}{% endif %}<|eot|>
    {% endif %}
  {% endfor %}
  {% if add_generation_prompt %}<|start|>assistant{% endif %}`;

/** Channels. Shows one call of a message, drops a late system message, and throws on a result without a call. */
export const channelTemplate = template`
  {% set ns = namespace(name=none) %}
  <|start|>developer<|message|>{% if messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}
  {% for tool in tools or [] %}{{ ' ' + tool.function.name + ': ' + tool.function.description }}{% endfor %}<|end|>
  {% for m in messages %}
    {% if m.tool_calls %}
      {% set ns.name = m.tool_calls[0].function.name %}
      <|start|>assistant to=functions.{{ ns.name }}<|channel|>commentary json<|message|>
      {{ m.tool_calls[0].function.arguments | tojson }}<|call|>
    {% elif m.role == 'assistant' %}
      {% set ns.name = none %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}<|end|>
    {% elif m.role == 'tool' %}
      {% if ns.name is none %}{{ raise_exception('a result needs a call') }}{% endif %}
      <|start|>functions.{{ ns.name }} to=assistant<|channel|>commentary<|message|>{{ m.content }}<|end|>
    {% elif m.role == 'user' %}<|start|>user<|message|>{{ m.content }}<|end|>{% endif %}
  {% endfor %}
  {% if add_generation_prompt %}<|start|>assistant{% endif %}`;

/** No system role, and the others strictly in turn. */
export const alternatingTemplate = template`
  {% for m in messages %}
    {% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('roles must alternate') }}{% endif %}
    [{{ m.role }}]{{ m.content }}
  {% endfor %}
  {% if add_generation_prompt %}[assistant]{% endif %}`;

/** No assistant header. Turns alternate, but calls and results do not count. Throws on long ids and empty replies. */
export const countingTemplate = template`
  {% macro short(id) %}{% if id | length != 9 %}{{ raise_exception('an id has nine characters') }}{% endif %}{{ id }}{% endmacro %}
  {% set ns = namespace(turns=0) %}
  {% if tools %}{{ tools | tojson }}{% endif %}
  {% for m in messages %}
    {% if m.role != 'tool' and not m.tool_calls and not (loop.first and m.role == 'system') %}
      {% if m.role != ['user', 'assistant'][ns.turns % 2] %}{{ raise_exception('roles must alternate') }}{% endif %}
      {% set ns.turns = ns.turns + 1 %}
    {% endif %}
    {% if m.role == 'assistant' %}
      {% if not m.content and not m.tool_calls %}{{ raise_exception('a reply is empty') }}{% endif %}
      {% if m.content is string %}{{ m.content }}{% else %}
        {% for block in m.content %}
          {% if block.type == 'thinking' %}[THINK]{{ block.thinking }}[/THINK]{% else %}{{ block.text }}{% endif %}
        {% endfor %}
      {% endif %}
      {% for call in m.tool_calls %}
        [TOOL_CALLS]{{ call.function.name }}[CALL_ID]{{ short(call.id) }}[ARGS]{{ call.function.arguments | tojson }}
      {% endfor %}</s>
    {% elif m.role == 'tool' %}[TOOL_RESULTS]{{ short(m.tool_call_id) }}: {{ m.content }}
    {% else %}[INST]{{ m.content }}[/INST]{% endif %}
  {% endfor %}`;

/** Lists the tools and asks for JSON calls, but shows no past call. */
export const callDroppingTemplate = template`
  {% if tools %}<|im_start|>system\n{{ tools | tojson }}<tool_call>{"name": …, "arguments": …}</tool_call><|im_end|>\n{% endif %}
  {% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}
  {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}`;
