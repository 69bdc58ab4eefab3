import type { ServeSettings } from './types.js';

type GpuSettings = Partial<Pick<ServeSettings, 'device' | 'gpuMemory' | 'spill'>>;

/** A flag that was given and means something only on a GPU. */
export function gpuFlagIn({ gpuMemory, spill }: GpuSettings): string | undefined {
  if (gpuMemory !== undefined) return '--gpu-memory';
  return spill === false ? '--no-spill' : undefined;
}

export function refuseGpuFlagsOnCpu(settings: GpuSettings): void {
  const flag = settings.device === 'cpu' && gpuFlagIn(settings);
  if (flag) throw new Error(`${flag} is for a GPU, so it cannot be used with --device cpu`);
}
