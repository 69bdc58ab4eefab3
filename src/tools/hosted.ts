/** OpenAI's built-in tools, each of which runs on the MCP tool that is bound to it. */
export const HOSTED_ITEMS = {
  web_search: 'web_search_call',
  code_interpreter: 'code_interpreter_call',
  file_search: 'file_search_call',
  image_generation: 'image_generation_call',
} as const;

export type HostedType = keyof typeof HOSTED_ITEMS;
export type HostedItem = (typeof HOSTED_ITEMS)[HostedType];

export function hostedTypeOf(type: string): HostedType | undefined {
  if (/^web_search(_preview)?(_\d{4}_\d\d_\d\d)?$/.test(type)) return 'web_search';
  return Object.hasOwn(HOSTED_ITEMS, type) ? (type as HostedType) : undefined;
}

const MAIN_ARGUMENTS: Record<HostedType, string> = {
  web_search: 'query',
  code_interpreter: 'code',
  file_search: 'query',
  image_generation: 'prompt',
};

/** For a bound tool whose server has never answered. The call then fails where the caller can see it. */
export function standardSchemaOf(type: HostedType): { type: 'object'; [keyword: string]: unknown } {
  const name = MAIN_ARGUMENTS[type];
  return { type: 'object', properties: { [name]: { type: 'string' } }, required: [name] };
}
