/** Keeps the end of the log in view as it grows, until the reader scrolls up or selects text. */
import { byId } from './dom.js';

/** A reader who scrolls down to within this of the end is taken along again. */
const NEAR_PIXELS = 24;

export class Follower {
  private readonly scroller = byId('scroller');
  private isFollowing = true;
  private lastTop = 0;

  constructor(log: HTMLElement) {
    const { scroller } = this;
    const sizes = new ResizeObserver(() => (this.isFollowing ? this.toEnd() : this.follow(false)));
    for (const node of [log, scroller]) sizes.observe(node);
    scroller.addEventListener('scroll', () => {
      const step = scroller.scrollTop - this.lastTop;
      this.lastTop = scroller.scrollTop;
      // A log that shrinks also scrolls up, but stays at its end.
      if (step < 0 && this.gap > 1) this.follow(false);
      else if (step > 0 && this.gap < NEAR_PIXELS) this.follow(true);
    });
    // A smooth scroll would be cut short by the next token, before it has moved at all.
    const onWheel = ({ deltaY }: WheelEvent): unknown => deltaY < 0 && scroller.scrollTop > 0 && this.follow(false);
    scroller.addEventListener('wheel', onWheel, { passive: true });
    document.addEventListener('selectionchange', () => {
      const selection = getSelection();
      if (selection && !selection.isCollapsed && log.contains(selection.anchorNode)) this.follow(false);
    });
    byId('to-end').onclick = (): void => this.toEnd();
  }

  toEnd(): void {
    this.scroller.scrollTop = this.scroller.scrollHeight;
    this.lastTop = this.scroller.scrollTop;
    this.follow(true);
  }

  /** For a change that the reader has asked for, and is looking at. */
  stay(): void {
    this.follow(false);
  }

  /** Keeps in place what is in view, while `insert` adds something above it. */
  keepPlace(insert: () => void): void {
    const { scroller } = this;
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    insert();
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
    this.lastTop = scroller.scrollTop;
  }

  private get gap(): number {
    return this.scroller.scrollHeight - this.scroller.scrollTop - this.scroller.clientHeight;
  }

  private follow(isFollowing: boolean): void {
    this.isFollowing = isFollowing;
    this.scroller.classList.toggle('following', isFollowing);
    byId('to-end').hidden = isFollowing || this.gap < NEAR_PIXELS;
  }
}
