// The event loop. An export is synchronous, and the engine runs none of its own promise jobs in one. So the bundler
// turns `async` functions into generators, and the jobs of ./promise.ts come here.

import * as clock from "wasi:clocks/monotonic-clock@0.2.12";
import { poll, type Pollable } from "wasi:io/poll@0.2.12";

type Job = () => void;

let jobs: Job[] = [];
const immediates = new Map<number, Job>();
const timers = new Map<number, { due: number; period?: number; run: Job }>();
const waits = new Map<Pollable, Job>();
const cleanups = new Set<Job>();
let lastId = 0;

/** About the call that is running. */
export const running = {
  /** The other parameters of a tool's request, as JSON. */
  parameters: null as string | null,
  /** Whether it has used the loop. Most calls have not, and then `finish` has nothing to do. */
  isAsync: false,
};

export const now = (): number => Number(clock.now()) / 1e6;

export function queueMicrotask(job: Job): void {
  running.isAsync = true;
  jobs.push(job);
}

export function setImmediate(run: (...args: unknown[]) => void, ...args: unknown[]): number {
  running.isAsync = true;
  immediates.set(++lastId, () => run(...args));
  return lastId;
}

export function setTimer(repeats: boolean, run: (...args: unknown[]) => void, delay = 0, ...args: unknown[]): number {
  const wait = Math.min(Math.max(Number(delay) || 0, 0), 2 ** 31);
  running.isAsync = true;
  timers.set(++lastId, { due: now() + wait, period: repeats ? wait : undefined, run: () => run(...args) });
  return lastId;
}

export function clearTimer(id: number): void {
  timers.delete(id);
  immediates.delete(id);
}

/** Calls `wake` once the pollable is ready, and disposes of it. The function returned gives up the wait. */
export function whenReady(pollable: Pollable, wake: Job): Job {
  const end = () => waits.delete(pollable) && pollable[Symbol.dispose]();
  running.isAsync = true;
  waits.set(pollable, () => {
    end();
    wake();
  });
  return end;
}

/** Has `cleanup` run when the call ends. It must call the function returned, which also cancels it. */
export function atEnd(cleanup: Job): Job {
  running.isAsync = true;
  cleanups.add(cleanup);
  return () => cleanups.delete(cleanup);
}

export function runJobs(): void {
  while (jobs.length) {
    const ready = jobs;
    jobs = [];
    for (let index = 0; index < ready.length; index++) ready[index]?.();
  }
}

function runImmediates(): void {
  for (const [id, run] of [...immediates]) {
    if (immediates.delete(id)) run();
    runJobs();
  }
}

/** Waits for the next timer or I/O, and runs all that is then due. */
export function turn(): void {
  let next = immediates.size ? 0 : Infinity;
  for (const { due } of timers.values()) next = Math.min(next, due);
  if (next === Infinity && !waits.size) throw new Error("The handler is waiting for a promise that nothing can settle");

  const pollables = [...waits.keys()];
  let ready;
  {
    using alarm =
      next === Infinity ? null : clock.subscribeDuration(BigInt(Math.ceil(Math.max(next - now(), 0) * 1e6)));
    ready = Array.from(poll(alarm ? [...pollables, alarm] : pollables), (index) => pollables[index]);
  }
  for (const pollable of ready) if (pollable) waits.get(pollable)?.();
  runJobs();
  runImmediates();

  const time = now();
  for (const [id, timer] of [...timers].filter(([, { due }]) => due <= time).sort(([, a], [, b]) => a.due - b.due)) {
    if (!timers.has(id)) continue;
    if (timer.period === undefined) timers.delete(id);
    else timer.due = time + timer.period;
    timer.run();
    runJobs();
  }
}

/** Ends a call: runs the jobs that are ready, and drops the timers and requests that are not. */
export function finish(): void {
  try {
    runJobs();
    if (immediates.size) runImmediates();
  } finally {
    if (cleanups.size) for (const cleanup of cleanups) cleanup();
    jobs.length = 0;
    timers.clear();
    immediates.clear();
    running.isAsync = false;
  }
}
