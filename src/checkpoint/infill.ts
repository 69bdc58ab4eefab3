/** The tokens with which a model fills in the middle of a text. */

export interface InfillTokens {
  prefix: number;
  suffix: number;
  middle: number;
  repository?: number;
  separator?: number;
  padding?: number;
}

type Role = keyof InfillTokens;

/** For each role, the GGUF keys that can name its token, and else the spellings by which llama.cpp finds it. */
const ROLES: Record<Role, { keys: string[]; spellings: string[] }> = {
  prefix: {
    keys: ['fim_pre', 'prefix'],
    spellings: [
      '<|fim_prefix|>',
      '<fim_prefix>',
      '<fim-prefix>',
      '<｜fim▁begin｜>',
      '<PRE>',
      '▁<PRE>',
      '<|code_prefix|>',
    ],
  },
  suffix: {
    keys: ['fim_suf', 'suffix'],
    spellings: [
      '<|fim_suffix|>',
      '<fim_suffix>',
      '<fim-suffix>',
      '<｜fim▁hole｜>',
      '<SUF>',
      '▁<SUF>',
      '<|code_suffix|>',
    ],
  },
  middle: {
    keys: ['fim_mid', 'middle'],
    spellings: [
      '<|fim_middle|>',
      '<fim_middle>',
      '<fim-middle>',
      '<｜fim▁end｜>',
      '<MID>',
      '▁<MID>',
      '<|code_middle|>',
    ],
  },
  repository: { keys: ['fim_rep'], spellings: ['<|repo_name|>', '<|fim_repo|>', '<fim-repo>', '<reponame>', '<REPO>'] },
  separator: { keys: ['fim_sep'], spellings: ['<|file_sep|>'] },
  padding: { keys: ['fim_pad'], spellings: ['<|fim_pad|>', '<fim_pad>', '<fim-pad>', '<PAD>'] },
};

/** `named` reads a GGUF's `tokenizer.ggml.KEY_token_id`. Undefined for a model that lacks one of the three main tokens. */
export function findInfillTokens(
  idOf: (spelling: string) => number | undefined,
  named: (key: string) => number | undefined = () => undefined,
): InfillTokens | undefined {
  const find = (role: Role): number | undefined =>
    [...ROLES[role].keys.map(named), ...ROLES[role].spellings.map(idOf)].find((id) => id !== undefined);
  const [prefix, suffix, middle] = [find('prefix'), find('suffix'), find('middle')];
  if (prefix === undefined || suffix === undefined || middle === undefined) return undefined;
  return {
    prefix,
    suffix,
    middle,
    repository: find('repository'),
    separator: find('separator'),
    padding: find('padding'),
  };
}
