/** Edits to native/device/cuda that the emulator must catch. `tests` picks native tests by name. */
export const plantedFaults = [
  {
    name: 'an out-of-bounds write',
    file: 'kernels/embed.cu',
    find: 'if (at >= a.width) return;',
    replace: 'if (at > a.width) return;',
    tests: 'device_',
  },
  {
    name: 'a missing barrier',
    file: 'kernels/merge.cu',
    find: '= value;\n  __syncthreads();',
    replace: '= value;',
    tests: 'device_',
  },
  {
    name: 'a read ahead of the wait for the previous kernel',
    file: 'kernels/rows.cu',
    find: '  wait_for_previous_kernel();\n  const int at = 8 *',
    replace:
      '  const float early = *a.gate_up;\n  wait_for_previous_kernel();\n  if (early != *a.gate_up) return;\n  const int at = 8 *',
    tests: 'model_agrees',
  },
  {
    name: 'a staging buffer that is refilled while its copy is queued',
    file: 'runtime.cpp',
    find: 'uploaded_.wait();',
    replace: '',
    tests: 'cuda_steps_queue_up',
  },
  {
    name: 'a missing wait for a copy to shared memory',
    file: 'kernels/matmul.cu',
    find: 'wait_for_copies();',
    replace: '',
    tests: 'device_',
  },
  {
    name: 'keys that are read before they have arrived',
    file: 'kernels/page_loads.h',
    find: 'wait_for_copies();',
    replace: '',
    tests: 'device_',
  },
  {
    name: 'a running softmax that is replaced while it is read',
    file: 'kernels/merge.cu',
    find: 'replaces.\n  __syncthreads();',
    replace: 'replaces.',
    tests: 'in_rounds',
  },
  {
    name: 'a second stream that does not wait for the first',
    file: 'page_transfers.cpp',
    find: 'copies_.follow(gathered_);',
    replace: '',
    tests: 'cuda_reads_more_pages',
  },
];
