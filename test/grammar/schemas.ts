const object = (properties: object, more: object = {}) => ({
  type: 'object',
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
  ...more,
});
const string = (more: object = {}) => ({ type: 'string', ...more });
const formats = ['date', 'date-time', 'duration', 'email', 'hostname', 'ipv4', 'ipv6', 'uri', 'uuid'];

export const booking = object({ room: string(), nights: { type: 'integer', minimum: 1, maximum: 14 } });

/** Objects, so that each can be a tool's parameters too. */
export const schemas: Record<string, object> = {
  booking,
  optional: object(
    { a: string(), b: { type: 'boolean' }, c: { type: 'number' }, 'd e': { type: 'null' }, é: {} },
    { required: ['b'] },
  ),
  nullable: object({
    a: { type: ['string', 'null'] },
    b: { anyOf: [string({ minLength: 2 }), { type: 'null' }] },
    c: { type: ['integer', 'string'], minimum: 50 },
  }),
  literals: object({
    a: string({ enum: ['7', 'true', 'say "hi"\n', '😀', 5] }),
    b: { enum: [1.5, null, '8', [1, { k: 'v' }]] },
    c: { const: { z: [], a: 'x' } },
    d: { type: 'integer', enum: [1, 5, 9], maximum: 5 },
  }),
  lengths: object({
    a: string({ maxLength: 3 }),
    b: string({ minLength: 2, maxLength: 20 }),
    c: string({ minLength: 30, maxLength: 33 }),
    d: string({ minLength: 4 }),
    e: string({ maxLength: 100_000 }),
  }),
  patterns: object({
    a: string({ pattern: '^[A-Z]{2}-\\d{1,3}$' }),
    b: string({ pattern: '^(?!\\.)(?!.*\\.\\.)[a-c.]+$', maxLength: 6 }),
    c: string({ pattern: '^(?:["\\\\]|é|[^\\x00-\\x7f])+$' }),
    d: string({ pattern: 'a|^b' }),
    f: string({ pattern: '^[а-я\\u4e00-\\u9fa5]{2}$' }),
    e: string({ pattern: '^(x*)*\\S\\s?$' }),
  }),
  formats: object(Object.fromEntries(formats.map((format) => [format, string({ format })])), { required: [] }),
  numbers: object({
    a: { type: 'number', exclusiveMinimum: 0, exclusiveMaximum: 1 },
    b: { type: 'integer', minimum: -130, exclusiveMaximum: -7.5 },
    c: { type: 'number', minimum: -0.25, maximum: 12.125 },
    d: { type: 'integer', minimum: -9007199254740991, maximum: 9007199254740991 },
    e: { type: 'integer', multipleOf: 5, minimum: -12, maximum: 31 },
    f: { type: 'number', minimum: 1e-9, maximum: 3e-9 },
  }),
  arrays: object({
    a: { type: 'array', items: { type: 'boolean' }, minItems: 2, maxItems: 5 },
    b: { type: 'array', prefixItems: [string(), { type: 'integer' }], items: false, minItems: 1 },
    c: { type: 'array', maxItems: 0 },
    d: { type: 'array', items: booking },
  }),
  dictionaries: object({
    a: { type: 'object', additionalProperties: { type: 'integer' }, minProperties: 1, maxProperties: 2 },
    b: { type: 'object', patternProperties: { '^x\\d$': { type: 'boolean' } }, additionalProperties: false },
    c: { type: 'object', propertyNames: { enum: ['p', 'q'] } },
  }),
  open: { type: 'object', additionalProperties: { type: 'boolean' } },
  composed: {
    $defs: {
      node: object({ id: { type: 'integer' }, next: { anyOf: [{ $ref: '#/$defs/node' }, { type: 'null' }] } }),
      endless: object({ again: { $ref: '#/$defs/endless' } }),
    },
    ...object(
      {
        list: { $ref: '#/$defs/node' },
        both: { allOf: [{ type: 'integer', minimum: 3 }, { maximum: 4 }] },
        shape: { oneOf: [object({ kind: { const: 'dot' } }), object({ kind: { const: 'line' }, size: string() })] },
        endless: { $ref: '#/$defs/endless' },
        never: false,
      },
      { required: ['list', 'both', 'shape'] },
    ),
  },
  referred: { $ref: '#/$defs/booking', $defs: { booking } },
};
