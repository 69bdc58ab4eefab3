/** The gRPC server. */
import { logVerbosity, Server, ServerCredentials, setLogVerbosity } from '@grpc/grpc-js';
import { type WorkerServer, WorkerService } from '../../proto/generated/worker.js';
import type { Respell } from '../settings/respell.js';
import { respellReplies } from './respell-replies.js';

/** Holds the largest request body after a template has added to it. */
const MESSAGE_BYTES = 256 * 2 ** 20;
/** How long the last closing records may take to leave. */
const FAREWELL_MS = 2000;

export class WorkerEndpoint {
  private readonly server: Server;

  constructor(calls: Partial<WorkerServer>, respell?: Respell) {
    const interceptors = respell ? [respellReplies(respell)] : [];
    this.server = new Server({
      'grpc.max_receive_message_length': MESSAGE_BYTES,
      'grpc.enable_channelz': 0,
      interceptors,
    });
    // grpc-js would log a failure to bind beside our own line about it.
    if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
    this.server.addService(WorkerService, calls as WorkerServer);
  }

  /** The contract has no authentication, so only this user may connect. */
  async listen(path: string): Promise<void> {
    const previousMask = process.umask(0o177);
    await new Promise<void>((resolve, reject) => {
      this.server.bindAsync(`unix:${path}`, ServerCredentials.createInsecure(), (error) =>
        error ? reject(new Error(`cannot listen on ${path}: ${error.message}`)) : resolve(),
      );
    }).finally(() => process.umask(previousMask));
  }

  async close(): Promise<void> {
    await new Promise((done) => {
      this.server.tryShutdown(done);
      setTimeout(done, FAREWELL_MS);
    });
  }
}
