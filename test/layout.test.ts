/** Holds the source tree to the layout that docs/internals/architecture.md describes. */
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import { describe, expect, it } from 'vitest';
import { packageRoot } from '../src/paths.js';
import { WORKER_FLAGS } from '../src/settings/flags.js';

const SOURCE_LAYERS = [
  'cli',
  'http',
  'api',
  'tools',
  'library',
  'turn',
  'store',
  'supervisor',
  'worker',
  'settings',
  'dialects',
  'checkpoint',
];
const NATIVE_LAYERS = ['addon', 'engine', 'model', 'device', 'host'];
const FAMILY = /llama|qwen|smollm|smolvlm|gemma|mistral|mixtral|deepseek|glimmer|gpt[-_]?oss/i;
/** Other servers, whose APIs and files this one reads. */
const SERVER_NAME = /ollama|llama(\.cpp|\.vim|[-_]?server)/gi;

const read = (file: string) => readFileSync(join(packageRoot, file), 'utf8');

function filesIn(...folders: string[]): string[] {
  return folders.flatMap((folder) =>
    readdirSync(join(packageRoot, folder), { recursive: true, encoding: 'utf8' })
      .filter((file) => /\.(ts|h|cpp|cu|cuh|inc)$/.test(file))
      .map((file) => posix.join(folder, file)),
  );
}

interface Import {
  /** A path from the root, or a package's name. */
  target: string;
  kind: 'static' | 'dynamic' | 'type';
}

function importsOf(file: string): Import[] {
  const source = read(file);
  const found = (pattern: RegExp, kind: Import['kind']) =>
    [...source.matchAll(pattern)].map(([, name = '']) => ({
      target: name.startsWith('.') ? posix.join(file, '..', name).replace(/\.js$/, '.ts') : name,
      kind,
    }));
  return [
    ...found(/^(?:import|export) (?!type )(?:[^;'=]*from )?'([^']+)';/gm, 'static'),
    ...found(/^(?:import|export) type [^;'=]*from '([^']+)';/gm, 'type'),
    ...found(/\bimport\(\s*'([^']+)'\s*\)/g, 'dynamic'),
  ];
}

/** Everything that running these files can load. */
function reachedFrom(files: string[], follows: (from: string, link: Import) => boolean = () => true): string[] {
  const reached = new Set(files);
  for (const file of reached) {
    if (!file.endsWith('.ts')) continue;
    for (const link of importsOf(file)) if (link.kind !== 'type' && follows(file, link)) reached.add(link.target);
  }
  return [...reached];
}

/** A circle of imports of any kind for each import that closes one. */
function circlesAmong(files: string[]): string[][] {
  const circles: string[][] = [];
  const unvisited = new Set(files);
  const visit = (file: string, path: string[]) => {
    if (path.includes(file)) circles.push([...path.slice(path.indexOf(file)), file]);
    if (unvisited.delete(file)) for (const { target } of importsOf(file)) visit(target, [...path, file]);
  };
  for (const file of files) visit(file, []);
  return circles;
}

/** Files that lie in no layer, such as `src/paths.ts`, come after all of them. */
function depth(layers: string[], path: string): number {
  const index = layers.indexOf(path.split('/')[1] ?? '');
  return index < 0 ? layers.length : index;
}

describe('imports', () => {
  it('know every folder', () => {
    const folders = (root: string) => new Set(filesIn(root).flatMap((file) => file.split('/').slice(1, -1)[0] ?? []));
    expect(SOURCE_LAYERS).toEqual(expect.arrayContaining([...folders('src')]));
    expect([...NATIVE_LAYERS, 'test']).toEqual(expect.arrayContaining([...folders('native')]));
  });

  it('run down the layers of src/', () => {
    const links = filesIn('src').flatMap((file) => importsOf(file).map(({ target }) => ({ file, target })));
    const inside = links.filter(({ target }) => target.startsWith('src/'));
    expect(inside.length).toBeGreaterThan(0);
    expect(inside.filter(({ file, target }) => depth(SOURCE_LAYERS, target) < depth(SOURCE_LAYERS, file))).toEqual([]);
    expect(links.filter(({ target }) => target.startsWith('test/'))).toEqual([]);
  });

  it('run down the layers of native/', () => {
    const shipped = filesIn('native').filter((file) => !file.startsWith('native/test/'));
    const links = shipped.flatMap((file) =>
      [...read(file).matchAll(/^#include "([^"]+)"/gm)].map(([, name = '']) => {
        const beside = posix.join(file, '..', name);
        return { file, target: existsSync(join(packageRoot, beside)) ? beside : posix.join('native', name) };
      }),
    );
    expect(links.length).toBeGreaterThan(0);
    expect(links.filter(({ file, target }) => depth(NATIVE_LAYERS, target) < depth(NATIVE_LAYERS, file))).toEqual([]);
    expect(links.filter(({ target }) => target.startsWith('native/test/'))).toEqual([]);
  });

  it('form no circle, not even of types', () => {
    const files = filesIn('src', 'models');
    expect(circlesAmong(files).map((circle) => circle.join(' > '))).toEqual([]);
  });

  it('never lead from models/ to src/', () => {
    const targets = filesIn('models').flatMap((file) => importsOf(file).map((link) => link.target));
    expect(targets.filter((target) => target.startsWith('src/'))).toEqual([]);
  });
});

describe('the control plane', () => {
  const loadsModel = (target: string) =>
    /^(src\/worker\/(addon\.ts|tokenizer\/|grammar\/)|tokenizers$|@mlc-ai\/web-xgrammar$)/.test(target);

  it('never loads the addon, a tokenizer or the grammar engine', () => {
    // The other commands load their modules only when they are run.
    const follows = (from: string, link: Import) =>
      link.kind === 'static' || !/^src\/cli\/(worker|bench|doctor|fit)/.test(from);
    const roots = ['src/cli/main.ts', ...filesIn('src/http', 'src/api', 'src/turn', 'src/dialects', 'src/supervisor')];
    expect(reachedFrom(roots, follows).filter(loadsModel)).toEqual([]);
  });

  it('spawns the worker before it loads any package but the parser of flags', () => {
    const reached = reachedFrom(['src/cli/main.ts', 'src/cli/serve/run.ts'], (_, link) => link.kind === 'static');
    expect(reached.filter((target) => !/^node:|\.ts$/.test(target))).toEqual(['commander']);
  });

  it('leaves them to the worker', () => {
    expect(reachedFrom(['src/cli/worker.ts'])).toEqual(expect.arrayContaining(['src/worker/addon.ts', 'tokenizers']));
  });
});

it("messages spell flags as serve does, which is what the worker's respelling expects", () => {
  const files = filesIn('src', 'models', 'native').filter((file) => !file.startsWith('native/test/'));
  const spelled = (file: string) => WORKER_FLAGS.filter(({ long }) => long.includes('_') && read(file).includes(long));
  expect(files.flatMap((file) => spelled(file).map(({ long }) => `${file}: ${long}`))).toEqual([]);
});

it.each(['src/turn', 'src/http', 'src/api', 'src/supervisor', 'src/worker', 'native/engine'])(
  '%s names no model family',
  (folder) => {
    const lines = filesIn(folder).flatMap((file) =>
      read(file)
        .split('\n')
        .map((line) => `${file}: ${line.trim()}`),
    );
    expect(lines.length).toBeGreaterThan(0);
    expect(lines.filter((line) => FAMILY.test(line.replace(SERVER_NAME, '')))).toEqual([]);
  },
);
