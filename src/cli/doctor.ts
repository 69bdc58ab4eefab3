import { Command, Option } from 'commander';
import { GROUPS } from '../settings/table.js';
import type { DeviceChoice, DeviceReport } from '../worker/addon.js';
import { withHelp } from './help.js';

const gibibytes = (bytes: number): string => `${(bytes / 2 ** 30).toFixed(1)} GiB`;

function describeMemory({ freeBytes, cardBytes = [freeBytes], pinnableBytes }: DeviceReport): string {
  const cards = cardBytes.length > 1 ? ` on ${cardBytes.length} cards` : '';
  const spill = pinnableBytes === undefined ? '' : `, and ${gibibytes(pinnableBytes)} of main memory for what spills`;
  return `${cardBytes.map(gibibytes).join(' + ')} free${cards} for a model and its KV${spill}`;
}

function describe(report: DeviceReport): string {
  const rows: Array<[string, string]> = [
    ['Device', report.device],
    ...report.notes.map((note): [string, string] => ['Note', note]),
    ['Memory', describeMemory(report)],
    ['Check', `${report.checkedCases} cases agree with the plain reference (${Math.round(report.checkMs)} ms)`],
  ];
  return rows.map(([label, text]) => `${`${label}:`.padEnd(8)}${text}\n`).join('');
}

export function doctorCommand(): Command {
  const [, devices] = GROUPS.Engine.device.value;
  const command = new Command('doctor')
    .summary('check the device and its kernels')
    .description('report the device, its driver and memory, and check its kernels')
    .addOption(new Option('--device <device>', 'the device to check').choices(devices).default('auto'))
    .action(async ({ device }: { device: DeviceChoice }): Promise<void> => {
      const { loadAddon } = await import('../worker/addon.js');
      process.stdout.write(describe(loadAddon().inspectDevice(device)));
    });
  return withHelp(command, { examples: [['doctor'], ['doctor --device cuda', 'says why a GPU is not used']] });
}
