import { serveJobs } from '../job-thread.js';
import { textOfFile } from './text.js';

serveJobs((maxBytes: number) => ({ run: (data: string) => textOfFile(data, maxBytes) }));
