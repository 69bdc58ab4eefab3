/** Raw outputs and the replies that they must give. The tool is `book`, with a string `room` and an integer `nights`. */
import type { families, Options, Parsed } from './support.js';

export type Example = [raw: string, reply: Parsed | 'unchanged', options?: Options];

const calls = (...args: string[]): Parsed => ({ calls: args.map((json) => ['book', json]) });
const cut = (args: string): Parsed => ({ ...calls(args), cut: true });
const noTools = { tools: [] };

export const parameter = (name: string, value: string) => `<atem:parameter name="${name}">${value}</atem:parameter>\n`;
export const invoke = (body: string, name = 'book') => `<atem:invoke name="${name}">\n${body}</atem:invoke>`;
const block = (...invokes: string[]) => `<atem:function_calls>\n${invokes.join('\n')}\n</atem:function_calls>`;
const attic = invoke(parameter('room', 'Attic') + parameter('nights', '2'));
const atticJson = '{"room":"Attic","nights":2}';
const room = (value: string): Example => [
  block(invoke(parameter('room', value))),
  calls(JSON.stringify({ room: value })),
];

const muse: Example[] = [
  [' to=user‹message› Gate 12. ', { content: 'Gate 12.' }],
  [
    ' to=self‹message›\nCount stops.\n‹eom›NEXT to=user‹message›Three.‹eot›',
    { reasoning: '\nCount stops.\n', content: 'Three.' },
  ],
  [
    'to=self‹message›Plan.\n‹eom›NEXT to=self‹message›Verify.‹eom›NEXT to=user‹message›Yes.',
    { reasoning: 'Plan.\n\nVerify.', content: 'Yes.' },
  ],
  [
    ' to=user‹message›North.‹eom›NEXT to=self‹message› \n‹eom›NEXT to=user‹message›South.',
    { content: 'North.\n\nSouth.' },
  ],
  [
    'One moment.\nto=self‹message›Recall.‹eom›NEXT to=user‹message›Oslo.',
    { reasoning: 'Recall.', content: 'One moment.\n\nOslo.' },
  ],
  [' to=self‹message›Still weigh', { reasoning: 'Still weigh' }],
  [' to=hotel.book constrain=json‹message›{"room":"A"}', { content: '{"room":"A"}' }],
  ['All set.‹eom›', { content: 'All set.' }],
  ['Send it with mailto=desk or write to=self in the form.', 'unchanged'],
  ['crypto=self‹message›key', { content: 'crypto=selfkey' }],
  [' to=self‹message›Hm.‹eom›NEXT‹message›Hi.', { reasoning: 'Hm.', content: 'Hi.' }],
  [' to=self‹message›Hm.‹eom›NEXT to=us', { reasoning: 'Hm.' }],
  [' to=user‹message›Before.‹patch›After.', { content: 'Before.<|patch|>After.' }],
  [` to=book‹message›${block(attic)}`, calls(atticJson)],
  [attic, calls(atticJson)],
  [block(invoke('', 'book.book')), calls('{}')],
  [block(attic, invoke('')), calls(atticJson, '{}')],
  [` to=book‹message›${block(attic)}‹eom›NEXT to=book‹message›${attic}‹eot›`, calls(atticJson, atticJson)],
  [` to=book‹message›${attic}‹eom›NEXT to=user‹message›Done.`, { ...calls(atticJson), content: 'Done.' }],
  room(' a &amp; <b> \n'),
  room('x</atem:parameter>y'),
  room('x</atem:parameter>\n</atem:invoke> y'),
  [
    block(invoke(parameter('room', 'a‹eom›NEXT to=self‹message›b'))),
    calls('{"room":"a<|eom|><|start|>assistant to=self<|message|>b"}'),
  ],
  [block(invoke('', 'fly')), 'unchanged'],
  [
    block(attic, invoke(parameter('to', 'Rome'), 'fly'), attic),
    { ...calls(atticJson, atticJson), content: invoke(parameter('to', 'Rome'), 'fly') },
  ],
  ['<atem:invoke name="bo', 'unchanged'],
  ['<atem:invoke name="book">\n<atem:parameter name="room">At', cut('{"room":"At')],
  [block(attic).slice(0, -5), calls(atticJson)],
  [block(attic), 'unchanged', noTools],
  [` to=self‹message›Maybe ${block(attic)}‹eom›`, { reasoning: `Maybe ${block(attic)}` }],
  [` to=self‹message›Go. ${block(attic)}`, { reasoning: 'Go. ', ...calls(atticJson) }],
];

const harmony: Example[] = [
  [
    '‹channel›analysis‹message›Add them.‹end›NEXT‹channel›final‹message›Nine.',
    { reasoning: 'Add them.', content: 'Nine.' },
  ],
  ['‹channel›commentary to=functions.book ‹constrain›json‹message›{"nights":2}', calls('{"nights":2}')],
  ['‹channel›commentary to=functions.book‹constrain›json‹message›{"nights":"2"}‹call›', calls('{"nights":"2"}')],
  [' to=functions.book‹channel›commentary json‹message›{"nights":2}', calls('{"nights":2}')],
  ['‹channel›analysis to=functions.book‹message›{}', calls('{}')],
  [
    '‹channel›commentary‹message›Booking now.‹end›NEXT‹channel›commentary to=functions.book‹message›{}',
    { content: 'Booking now.', ...calls('{}') },
  ],
  ['‹channel›commentary to=functions.book‹message›{"nights":', cut('{"nights":')],
  ['‹channel›commentary to=functions.fly‹message›{"to":"Rome"}', { reasoning: 'to=functions.fly {"to":"Rome"}' }],
  ['‹channel›analysis to=python code‹message›print(1)', { reasoning: 'to=python print(1)' }],
  ['‹channel›commentary to=book ‹constrain›json‹message›{"nights":2}', calls('{"nights":2}')],
  [' to=book‹channel›commentary json‹message›{"nights":2}', calls('{"nights":2}')],
  [
    '‹channel›analysis‹message›Hm.‹end›NEXT‹channel›commentary to=container.exec‹message›{"cmd":["ls"]}',
    { reasoning: 'Hm.\nto=container.exec {"cmd":["ls"]}' },
  ],
  [
    '‹channel›analysis to=container.exec code‹message›{}',
    { calls: [['container.exec', '{}']] },
    { tools: [{ name: 'container.exec' }] },
  ],
  ['‹channel›final to=user‹message›Nine.', { content: 'Nine.' }],
  ['‹channel›analysis‹message›Half a thou', { reasoning: 'Half a thou' }],
  ['‹channel›final‹message›My analysis: set to=functions.book.', { content: 'My analysis: set to=functions.book.' }],
  ['‹channel›commentary‹message›A. ‹end›NEXT‹channel›final‹message› B.‹return›', { content: 'A.\n\nB.' }],
  ['‹channel›commentary to=functions.book‹message›{}', { reasoning: 'to=functions.book {}' }, noTools],
  ['‹channel›analysis‹message›Hm.‹end›NEXT‹channel›fin', { reasoning: 'Hm.' }],
  ['No header at all.', 'unchanged'],
];

const opened = { preamble: '<think>\n' };
const hermesCall = '<tool_call>{"name":"book","arguments":{}}</tool_call>';
const think: Example[] = [
  ['<think>\nCompare both.\n</think>\n\nThe left one.', { reasoning: 'Compare both.', content: 'The left one.' }],
  ['Compare both.\n</think>\n\nThe left one.', { reasoning: 'Compare both.', content: 'The left one.' }, opened],
  ['Compare bo', { reasoning: 'Compare bo' }, opened],
  ['<think>\n\n</think>\n\nHello.', { content: 'Hello.' }],
  ['Hello.', { content: 'Hello.' }, { preamble: '<think>\n\n</think>\n\n' }],
  ['Wrap notes in <think> and </think>.', 'unchanged'],
  ['<think>\nAgain.</think>A </think> B', { reasoning: 'Again.', content: 'A </think> B' }, opened],
  ['<think>x</think>', 'unchanged', { preamble: '<think>\n\n</think>\n\n' }],
  [` \n<think>Try ${hermesCall}</think>No.`, { reasoning: `Try ${hermesCall}`, content: 'No.' }],
  [`Go.\n${hermesCall}\n${hermesCall}\n`, { reasoning: 'Go.', ...calls('{}', '{}') }, opened],
  [`Try ${hermesCall} or not`, { reasoning: `Try ${hermesCall} or not` }, opened],
  ['<tool_call>{"name":"book","arguments":{"a', { reasoning: '<tool_call>{"name":"book","arguments":{"a' }, opened],
  ['<think>Go.</think>\n\n{"name":"book","arguments":{}}', { reasoning: 'Go.', ...calls('{}') }],
  [`<think>Go.</think>\n\n${hermesCall}`, { reasoning: 'Go.', ...calls('{}') }],
];

const fly = '<tool_call>{"name":"fly","arguments":{}}</tool_call>';
const bare = '{"name": "book", "arguments": {"nights": 2.0}}';
const fenced = (text: string, language = 'json') => `\`\`\`${language}\n${text}\n\`\`\``;
const bareCalls = (count: number) => calls(...Array(count).fill('{"nights": 2.0}'));
const hermes: Example[] = [
  [bare, bareCalls(1)],
  [`\n${fenced(bare)}\n`, bareCalls(1)],
  [fenced('{\n  "arguments": {"room": "```"},\n  "name": "book"\n}', ''), calls('{"room": "```"}')],
  [`${bare}\n${bare}`, bareCalls(2)],
  [`${fenced(`[${bare}, ${bare}]`)}\n\n${fenced(bare, 'xml')}`, bareCalls(3)],
  [`${fenced(bare)}\nThat is how a call looks.`, 'unchanged'],
  [`${bare} ${hermesCall}`, { content: bare, ...calls('{}') }],
  [`${bare}\n${bare.replace('book', 'fly')}`, 'unchanged'],
  ['{"name": "book"}', 'unchanged'],
  ['{"name": "book", "arguments": {}, "pages": 9}', 'unchanged'],
  [bare.slice(0, -2), 'unchanged'],
  [bare, 'unchanged', noTools],
  [bare, 'unchanged', { tools: [{ name: 'book', strict: true }] }],
  [bare, 'unchanged', { responseFormat: { type: 'json_object' } }],
  [bare, bareCalls(1), { parallelToolCalls: false }],
  [bare + bare, 'unchanged', { parallelToolCalls: false }],
  [
    'On it. <tool_call>\n{"name":"book","arguments":{"nights":"2"}}\n</tool_call>',
    { content: 'On it.', ...calls('{"nights":"2"}') },
  ],
  ['<tool_call>{"parameters":{"room":"B"},"name":"book"}</tool_call>', calls('{"room":"B"}')],
  ['<tool_call>[{"name":"book"},{"name":"book"}]</tool_call>', calls('{}', '{}')],
  ['<tool_call>{"name":"book","arguments":{"room":"</tool_call>"}}</tool_call>', calls('{"room":"</tool_call>"}')],
  ['On it. <tool_call>{"name":"book","arguments":{}}', { content: 'On it.', ...calls('{}') }],
  ['<tool_call>{"arguments":{}}</tool_call>', 'unchanged'],
  ['<tool_call>[]</tool_call>', 'unchanged'],
  ['Try {"name":"book"} as a tool_call.', 'unchanged'],
  ['  Spaces stay. \n', 'unchanged'],
  [`\n${hermesCall}\nDone. `, { content: 'Done.', ...calls('{}') }],
  [`${hermesCall}${fly}${hermesCall}`, { content: fly, ...calls('{}', '{}') }],
  ['<tool_call>[{"name":"fly"}, {"name":"book"}]</tool_call>', { content: '{"name":"fly"}', ...calls('{}') }],
  [`A <tool_call> tag. ${hermesCall}`, { content: 'A <tool_call> tag.', ...calls('{}') }],
  ['Fine. <tool_call>{"name":"book","arguments":{"room":"Lo', { content: 'Fine.', ...cut('{"room":"Lo') }],
  ['<tool_call>{"name":"book"', cut('')],
  ['<tool_call>{"name":"book","arguments":{"nights":2</tool_call>', calls('{"nights":2')],
  ['<tool_call>{"name":"book","arguments":"{\\"nights\\":2}"}</tool_call>', calls('{"nights":2}')],
  ['<tool_call>{"name":"book","room":"A"}</tool_call>', { content: '"room":"A"', ...calls('{}') }],
  [
    String.raw`<tool_call>{"name":"book","arguments":{"room":"\u00e9\ud83d\ude00\u0022\\u00e9\ud83d","id":12345678901234567890123}}`,
    calls(String.raw`{"room":"é😀\u0022\\u00e9\ud83d","id":12345678901234567890123}`),
  ],
  [hermesCall, 'unchanged', noTools],
  ['Before.‹im_start›After.', { content: 'Before.<|im_start|>After.' }],
];

const llama: Example[] = [
  ['{"name": "book", "parameters": {"nights": 2}}', calls('{"nights": 2}')],
  ['‹python_tag›{"type": "function", "name": "book", "parameters": {}}; {"name": "book"}', calls('{}', '{}')],
  ['{"name": "Ada", "born": 1815}', 'unchanged'],
  ['‹python_tag›print(1)', { content: '<|python_tag|>print(1)' }, noTools],
  [' Try {"name": "book", "parameters": {}}', 'unchanged'],
  ['{"name": "book", "parameters": {"ro', cut('{"ro')],
];

const qwen: Example[] = [
  [
    '<tool_call>\n<function=book>\n<parameter=room>\n 12 \n</parameter>\n<parameter=nights>\n3\n</parameter>\n</function>\n</tool_call>',
    calls('{"room":" 12 ","nights":3}'),
  ],
  ['Fine. <function=book></function>', { content: 'Fine.', ...calls('{}') }],
  ['<function=book><parameter=room>x</parameter>y</parameter></function>', calls('{"room":"x</parameter>y"}')],
  ['Fine. <tool_call><function=book><parameter=room>Lo', { content: 'Fine.', ...cut('{"room":"Lo') }],
  ['Set function=book and parameter=room.', 'unchanged'],
  ['<function=book><parameter=room>\n\na\n\n</parameter></function>', calls('{"room":"\\na\\n"}')],
  ['<function=book><parameter=room>\n</parameter>\n</parameter></function>', calls('{"room":"</parameter>"}')],
  [
    '<tool_call><function=book></function></tool_call>\n<tool_call><function=book></function></tool_call>',
    calls('{}', '{}'),
  ],
  ['<tool_call>\n<function=fly>\n<parameter=to>\nRome\n</parameter>\n</function>\n</tool_call>', 'unchanged'],
  ['<function=book><parameter=nights>\n3', cut('{"nights":3')],
];

const gemmaCall = (body: string) => `<|tool_call>${body}<tool_call|>`;
const gemma: Example[] = [
  [gemmaCall('call:book{room:‹"›Sea, view}‹"›,nights:2}'), calls('{"room":"Sea, view}","nights":2}')],
  [gemmaCall('call:book{room:12,nights:‹"›2‹"›}'), calls('{"room":"12","nights":2}')],
  [
    gemmaCall('call:book{extra:{tags:[1,‹"›1‹"›,true,null,pool]}}'),
    calls('{"extra":{"tags":[1,"1",true,null,"pool"]}}'),
  ],
  [gemmaCall('book{}'), 'unchanged'],
  [gemmaCall('call:fly{to:‹"›Rome‹"›}'), { content: gemmaCall('call:fly{to:<|"|>Rome<|"|>}') }],
  [gemmaCall('call:book{‹"›a:b‹"›:1, "c": [], d:{}}').repeat(2), calls(...Array(2).fill('{"a:b":1,"c":[],"d":{}}'))],
  [`${gemmaCall('call:book{room:‹"›a')}b`, { content: 'b', ...calls('{"room":"a') }],
  ['<|tool_call>call:book{room:‹"›Lo', cut('{"room":"Lo')],
  ['<|channel>thought\nWeigh it.\n<channel|> Yes. ', { reasoning: 'Weigh it.', content: 'Yes.' }],
  ['A<|channel>thought\nStill', { reasoning: 'Still', content: 'A' }],
  ['‹think›A<channel|>B', { content: 'AB' }],
  ['Hm.<channel|>Yes.', { reasoning: 'Hm.', content: 'Yes.' }, { preamble: '<|channel>thought\n' }],
  ['Yes.', 'unchanged', { preamble: '<|channel>thought\n<channel|>' }],
  [`<|channel>thought\nGo.${gemmaCall('call:book{}')}`, { reasoning: 'Go.', ...calls('{}') }],
  [gemmaCall('call:book{}'), 'unchanged', noTools],
];

const named = (args: string, name = 'book') => `[TOOL_CALLS]${name}[ARGS]${args}`;
const mistral: Example[] = [
  [named('{"nights": "2"}'), calls('{"nights": "2"}')],
  [
    `On it. ${named('{}')}${named('{"room": "]"}')}\nDone.`,
    { content: 'On it. \nDone.', ...calls('{}', '{"room": "]"}') },
  ],
  [named('{"room": "[TOOL_CALLS]book[ARGS]"}'), calls('{"room": "[TOOL_CALLS]book[ARGS]"}')],
  ['[TOOL_CALLS] book {"nights": 2}', calls('{"nights": 2}')],
  [named('') + named('{}'), calls('{}', '{}')],
  [`[TOOL_CALLS]${named('{}')}`, { content: '[TOOL_CALLS]', ...calls('{}') }],
  [named('{"to": "Rome"}', 'fly'), 'unchanged'],
  [named('{}') + named('{}', 'fly') + named('{}'), { content: named('{}', 'fly'), ...calls('{}', '{}') }],
  ['[TOOL_CALLS]book', 'unchanged'],
  ['[TOOL_CALLS]book a room', 'unchanged'],
  [named(''), cut('')],
  [`Fine.${named('{"room": "Lo')}`, { content: 'Fine.', ...cut('{"room": "Lo') }],
  [named('{}'), 'unchanged', noTools],
  ['[THINK]\nCompare both.\n[/THINK]The left one.', { reasoning: '\nCompare both.\n', content: 'The left one.' }],
  ['[THINK]Compare bo', { reasoning: 'Compare bo' }],
  ['Wrap notes in [THINK] and [/THINK].', 'unchanged'],
  [`[THINK]Try ${named('{}')}[/THINK]No.`, { reasoning: `Try ${named('{}')}`, content: 'No.' }],
  [`[THINK]Go.[/THINK]${named('{}')}`, { reasoning: 'Go.', ...calls('{}') }],
  [`[THINK]Go.${named('{}')}`, { reasoning: 'Go.', ...calls('{}') }],
];

const mistralIds: Example[] = [
  ['[TOOL_CALLS]book[CALL_ID]a1B2c3D4e[ARGS]{"nights": 2}'.repeat(2), calls('{"nights": 2}', '{"nights": 2}')],
  ['[TOOL_CALLS]fly[CALL_ID]a1B2c3D4e[ARGS]{}', 'unchanged'],
  ['[TOOL_CALLS]book[CALL_ID]a1B', cut('')],
  ['[TOOL_CALLS]book[CALL_ID]a1B and more', 'unchanged'],
  [named('{}'), calls('{}')],
];

const mistralList: Example[] = [
  ['[TOOL_CALLS][{"name": "book", "arguments": {"nights": 2}, "id": "a1B2c3D4e"}]', calls('{"nights": 2}')],
  ['So.[TOOL_CALLS] [{"name": "book"}, {"name": "book", "arguments": {}}]', { content: 'So.', ...calls('{}', '{}') }],
  ['[TOOL_CALLS][{"name": "fly"}, {"name": "book"}]', { content: '{"name": "fly"}', ...calls('{}') }],
  ['[TOOL_CALLS][{"name": "fly"}]', 'unchanged'],
  ['[TOOL_CALLS][]', 'unchanged'],
  ['[TOOL_CALLS][{"name": "book", "arguments": {"ro', cut('{"ro')],
];

const prompted: Example[] = [
  ['<tool_call>[{"name": "book", "arguments": {"nights": 2}}]</tool_call>', calls('{"nights": 2}')],
  ['<tool_call>[]</tool_call>', { declined: true }],
  ['\n<tool_call>[\n]</tool_call>\n', { declined: true }],
  ['It is four. <tool_call>[]</tool_call>', { content: 'It is four.' }],
];

export const examples: Record<keyof typeof families, Example[]> = {
  muse,
  harmony,
  think,
  thinkControls: think,
  hermes,
  llama,
  qwen,
  gemma,
  gemmaText: gemma,
  mistral,
  mistralText: mistral,
  mistralIds,
  mistralList,
  prompted,
};
