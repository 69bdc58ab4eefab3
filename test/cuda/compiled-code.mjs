/** Checks of what nvcc made of the kernels. Each returns a line for every fault that it finds. */

/** Prompts and steps of more than 8 tokens run the kernels that this matches, and only those may spill. */
const MANY_TOKENS = /matmul_kernel.*(Wide|NarrowILi[24]E)|attend_kernelILi[234]E/;

/** `report` is the output of `ptxas -v`. */
export function spills(report, allowedBytes) {
  const entries = /Function properties for (\S+)\n\s*(\d+) bytes stack frame/g;
  const kernels = [...report.matchAll(entries)].filter(([, name]) => !MANY_TOKENS.test(name));
  if (!kernels.some(([, name]) => name.includes('matmul_kernel'))) return ['ptxas reported on no matmul'];
  const spilling = kernels.filter(([, , bytes]) => Number(bytes) > allowedBytes);
  return spilling.map(([, name, bytes]) => `${name} runs in one-token steps, and keeps ${bytes} bytes on the stack`);
}

export function ptxFaults(ptx) {
  const rules = [
    [/\bld\.global\.nc\S*/, 'may be moved across the wait for the previous kernel'],
    // With a rounding mode, as in mul.rn.f32, it is never fused.
    [/\b(add|sub|mul)(\.ftz)?(\.sat)?\.f(32|64)\b/, "may be fused by a driver's compiler, which changes bits"],
  ];
  return rules.flatMap(
    ([pattern, why]) =>
      ptx
        .match(pattern)
        ?.slice(0, 1)
        .map((found) => `${found} ${why}`) ?? [],
  );
}

/** For each wait of a kernel's listing, whether weights were loaded since the last loop or wait. */
function prefetchesOf(text) {
  const labels = new Set();
  const waits = [];
  let loaded = false;
  for (const line of text.split('\n')) {
    const label = line.match(/\.L_x_\d+/)?.[0];
    if (label && line.startsWith(label)) labels.add(label);
    else if (line.includes('ACQBULK')) waits.push(loaded);
    const endsLoop = line.includes('BRA') && labels.has(label);
    loaded = /\bLDG\S*\.NA\b/.test(line) || (loaded && !endsLoop && !line.includes('ACQBULK'));
  }
  return waits;
}

/**
 * `listing` is nvdisasm's, of matmul.cu for sm_90 or later. A kernel has a wait for each weight type, and a load of
 * weights must come before it. Its one other wait is for steps that cannot prefetch.
 */
export function lostPrefetches(listing) {
  const kernels = listing.split('\n.text.').filter((text) => /^\S*matmul_kernel/.test(text));
  if (kernels.length === 0) return ['nvdisasm listed no matmul'];
  return kernels.flatMap((text) => {
    const waits = prefetchesOf(text);
    const prefetched = waits.filter(Boolean).length;
    if (prefetched > 0 && waits.length - prefetched <= 1) return [];
    return [`${text.split(':')[0]} loads weights before only ${prefetched} of its ${waits.length} waits`];
  });
}
