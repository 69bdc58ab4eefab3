import { formatBytes } from '../../checkpoint/progress.js';
import type { ServeSettings } from '../../settings/types.js';
import { clearSavedKv, measureSavedKv, savedKvFolder } from '../../store/saved-kv.js';
import { printTable } from './table.js';

export async function showSavedKv({
  stateDir,
  clear,
}: Pick<ServeSettings, 'stateDir'> & { clear?: boolean }): Promise<void> {
  const folder = savedKvFolder(stateDir);
  const parts = await measureSavedKv(folder);
  const total = formatBytes(parts.reduce((sum, { bytes }) => sum + bytes, 0));
  if (clear) await clearSavedKv(folder);
  else if (parts.length > 0) {
    printTable([
      ['FOLDER', 'SIZE', 'FILES', 'LAST USED'],
      ...parts.map(({ name, bytes, files, usedAt }) => [name, formatBytes(bytes), `${files}`, usedAt.toISOString()]),
    ]);
  }
  process.stdout.write(clear ? `Removed ${total} from ${folder}\n` : `${total} in ${folder}\n`);
}
