/** pi loads this file. Its only other way to learn of a server is the user's own `models.json`. */
export default function addProvider(pi: { registerProvider(name: string, provider: unknown): void }): void {
  pi.registerProvider('rekindle', JSON.parse(process.env.REKINDLE_PI_PROVIDER as string));
}
