/** What to use in place of the flags of llama.cpp's `llama-server` and `llama-bench`. */

/** The spellings of one or more flags, and the answer. */
type Answers = Record<string, string>;

export const SERVER_ANSWERS: Answers = {
  '-m --model': 'name the file as MODEL, with no flag',
  '-hf -hfr --hf-repo': 'name owner/repo[:QUANT] as MODEL, with no flag',
  '-hff --hf-file': 'name owner/repo:FILE.gguf as MODEL, with no flag',
  '-mu --model-url': 'name a URL on the hub as MODEL, with no flag',
  '-hft --hf-token': 'set HF_TOKEN',
  '--offline': 'set HF_HUB_OFFLINE=1',
  '-cl --cache-list': 'run "rekindle list"',
  '--list-devices': 'run "rekindle doctor"',
  '-a --alias': 'use --model-id',
  '-c --ctx-size': 'use --max-context',
  '-n --predict --n-predict': 'use --max-tokens',
  '-t -tb --threads-batch': 'use --threads',
  '-b --batch-size -ub --ubatch-size': 'use --chunk-tokens',
  '-ngl --gpu-layers --n-gpu-layers':
    'leave it out, since the GPU takes what fits; --gpu-memory caps that, and --device cpu avoids it',
  '-dev': 'use --device, and CUDA_VISIBLE_DEVICES to pick cards',
  '-cmoe --cpu-moe -ncmoe --n-cpu-moe --n-cpu-ffn -ot --override-tensor':
    'leave it out, since weights that do not fit go to main memory by themselves; see --gpu-memory and --no-spill',
  '-nkvo --no-kv-offload': 'KV stays on the GPU, and --kv-type q8_0 shrinks it',
  '-sm --split-mode -ts --tensor-split -mg --main-gpu':
    'use --gpu-memory with a size for each card, in the order of CUDA_VISIBLE_DEVICES',
  '-fit --fit -fitt --fit-target':
    'every model is fitted, as "rekindle fit" shows; --gpu-memory leaves room, and --no-spill keeps weights on the GPU',
  '-fitc --fit-ctx': 'use --max-context',
  '-ctk --cache-type-k -ctv --cache-type-v': 'use --kv-type, which holds for keys and values',
  '-cram --cache-ram': 'use --kv-memory, which cached prompts share with running ones',
  '-ctxcp --ctx-checkpoints --swa-checkpoints': 'use --snapshot-memory',
  '--slot-save-path': 'KV is saved by itself in --state-dir, up to --kv-disk',
  '--no-cache-prompt': 'use --no-warm-resume',
  '--cache-prompt --cache-reuse -sps --slot-prompt-similarity --swa-full':
    'leave it out, since every prompt reuses its longest cached prefix',
  '-np --parallel -cb --cont-batching -kvu --kv-unified':
    'leave it out, since requests run together and share the KV of --kv-memory',
  '-fa --flash-attn': 'leave it out, since attention has no variants to choose from',
  '-lm --load-mode --mlock --mmap --no-mmap --numa --warmup --no-warmup':
    'leave it out, since loading has no such setting',
  '--context-shift --no-context-shift --keep': 'leave it out, since the context is never shifted and no prompt is cut',
  '--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx --override-kv':
    "the model's own settings cannot be overridden",
  '--lora --lora-scaled --control-vector': 'adapters are not supported, so merge it into the model',
  '-mm --mmproj': 'use --mmproj-path',
  '--no-mmproj --no-mmproj-auto': 'use --text-only',
  '--image-max-tokens': 'use --max-image-tokens',
  '-md --model-draft --spec-draft-model -hfd -hfrd --hf-repo-draft --spec-draft-hf': 'use --draft-path',
  '--draft --draft-n --draft-max --spec-draft-n-max': 'use --draft-length',
  '-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl':
    "leave it out, since a draft runs on the model's device",
  '--spec-type --spec-default': 'drafts are on by default, and --draft-path names a draft model',
  '--temp': 'use --temperature',
  '--repeat-penalty': 'use --repetition-penalty',
  '-s --seed': 'set "seed" in the request',
  '-l --logit-bias': 'set "logit_bias" in the request',
  '--ignore-eos': 'set "ignore_eos" in the request',
  '-j --json-schema -jf --json-schema-file --grammar --grammar-file': 'set "response_format" in the request',
  '--jinja': "leave it out, since the model's Jinja template is always used",
  '--chat-template-file': 'use --chat-template',
  '-rea --reasoning': 'use --no-think to turn reasoning off',
  '--reasoning-budget': 'set "thinking_budget_tokens" in the request, or use --no-think',
  '--reasoning-effort': `use --chat-template-kwargs '{"reasoning_effort":"low"}'`,
  '--reasoning-format': 'leave it out, since reasoning always comes apart from the answer',
  '--embedding --embeddings --pooling': 'use --embedding-model, with an ONNX model',
  '--rerank --reranking': 'use --rerank-model, with an ONNX model',
  '--models-max': 'use --max-loaded',
  '--models-preset': 'use --models, with a JSON file',
  '--sleep-idle-seconds': 'use --library with --keep-alive',
  '--api-key-file': 'set REKINDLE_API_KEY',
  '--cors-origins': 'use --allowed-origin',
  '--ssl-key-file --ssl-cert-file': 'put a proxy with TLS in front of the server',
  '--sse-ping-interval': 'use --heartbeat',
  '--mcp-servers-config --mcp-servers-json': 'use --mcp-config-path',
  '--metrics': 'leave it out, since /metrics is always served',
  '--slots': 'leave it out, since /v1/activity is always served',
  '--ui --webui --no-ui --no-webui': 'leave it out, since the web page is always served',
  '-v --verbose -lv --verbosity --log-verbosity --log-disable': 'use --log-level',
  '--log-jsonl': 'use --log-format json',
  '--log-file': 'redirect standard error',
};

export const BENCH_ANSWERS: Answers = {
  '-p --n-prompt': 'use --prefill',
  '-n --n-gen': 'use --decode',
  '-d --n-depth': 'use --depths',
  '-r --repetitions': 'use --runs',
  '-np -npl --parallel': 'use --widths',
  '-o --output': 'use --json',
};

/** Undefined if the flag is not in the tables, or if its answer names a flag that is not one of `ours`. */
export function answerTo(flag: string, ours: string[], ...tables: Answers[]): string | undefined {
  const [, answer] = tables.flatMap(Object.entries<string>).find(([flags]) => flags.split(' ').includes(flag)) ?? [];
  const named = answer?.match(/--[\w-]+/g) ?? [];
  return named.every((each) => ours.includes(each)) ? answer : undefined;
}
