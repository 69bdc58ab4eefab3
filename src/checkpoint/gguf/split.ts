/** A split model is NAME-00001-of-0000N.gguf and its siblings. */
const partSuffix = /-(\d{5})-of-(\d{5})(\.gguf)$/i;

/** The paths of all parts of the model that `path` belongs to, in order. */
export function partPaths(path: string): [string, ...string[]] {
  const count = Number(partSuffix.exec(path)?.[2] ?? 0);
  if (count === 0) return [path];
  const pathOf = (part: number): string => path.replace(partSuffix, `-${String(part).padStart(5, '0')}-of-$2$3`);
  return [pathOf(1), ...Array.from({ length: count - 1 }, (_, index) => pathOf(index + 2))];
}

export function withoutGgufSuffix(fileName: string): string {
  return fileName.replace(partSuffix, '$3').replace(/\.gguf$/i, '');
}
