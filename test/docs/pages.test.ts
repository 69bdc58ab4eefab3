/** Checks the links and the length of the README and the docs. */
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import MarkdownIt from 'markdown-it';
import { expect, it } from 'vitest';
import { packageRoot } from '../../src/paths.js';

const docs = readdirSync(join(packageRoot, 'docs'), { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.md'))
  .map((file) => join('docs', file));
const pages = ['README.md', ...docs];

const read = (page: string) => readFileSync(join(packageRoot, page), 'utf8');
const html = (page: string) => new MarkdownIt({ html: true }).render(read(page));
const words = (files: string[]) => files.map(read).join('\n').match(/\S+/g).length;

/** The anchors that GitHub gives a page's headings. */
const anchorsOf = (page: string) =>
  [...html(page).matchAll(/<h\d>(.*?)<\/h\d>/g)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/<.*?>|[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

function linksOf(page: string) {
  return [...html(page).matchAll(/ (?:href|src)="(?!https?:)([^"#]*)#?([^"]*)"/g)].map(([, path, anchor]) => ({
    file: path ? join(dirname(page), path) : page,
    anchor,
  }));
}

it.each(pages)('each link of %s leads to a file and a heading', (page) => {
  const broken = linksOf(page).filter(
    ({ file, anchor }) => !existsSync(join(packageRoot, file)) || (anchor && !anchorsOf(file).includes(anchor)),
  );
  expect(broken).toEqual([]);
});

it('the README links to every page', () => {
  expect(linksOf('README.md').map(({ file }) => file)).toEqual(expect.arrayContaining(docs));
});

it('the README and the guide have under 5,000 words', () => {
  expect(words(['README.md', ...docs.filter((page) => page.startsWith('docs/guide/'))])).toBeLessThan(5000);
});

it('all pages together have at most 28,600 words', () => {
  expect(words(pages)).toBeLessThanOrEqual(28_600);
});
