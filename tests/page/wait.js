import { setTimeout as sleep } from 'node:timers/promises';

const TIMEOUT_MS = 90_000;

/**
 * Repeats `attempt` until it no longer throws, and fails with its last error if that takes too long.
 * @template T
 * @param {() => T | Promise<T>} attempt
 * @returns {Promise<T>}
 */
export async function eventually(attempt) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(200);
    }
  }
}
