export interface HubName {
  repository: string;
  quant?: string;
}

export function parseHubName(text: string): HubName | undefined {
  const [, repository, quant] = /^(\w[\w.-]{0,95}\/\w[\w.-]{0,95})(?::(\w[\w.-]{0,95}))?$/.exec(text) ?? [];
  return repository === undefined ? undefined : { repository, quant };
}
