/** Runs `work` at once, and then at most every `ms`. The last call is never dropped. */
export function throttled(ms: number, work: () => void): () => void {
  let isResting = false;
  let isOwed = false;
  const call = (): void => {
    isOwed = isResting;
    if (isResting) return;
    isResting = true;
    setTimeout(() => {
      isResting = false;
      if (isOwed) call();
    }, ms);
    work();
  };
  return call;
}
