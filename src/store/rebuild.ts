/** A program that rebuilds the store whose path is its argument. */
import Sqlite from 'libsql';
import { REBUILD } from './database.js';

new Sqlite(process.argv[2] as string).exec(`PRAGMA busy_timeout = 1000; PRAGMA secure_delete = ON; ${REBUILD}`);
