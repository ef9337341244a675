// How many threads a call gets, and the parallel region that it runs in.
#pragma once

// Concurrent calls share `limit` threads, though a call always gets the thread it came on. It gets no other if
// lately threads have been slower to start and join than they would save on a call of `seconds` on `wanted` threads.
int reserve_threads(int wanted, int limit, double seconds);
void release_threads(int count);

// Calls work(context, thread, threads) on each of at most `threads` threads: OpenMP may grant fewer.
void run_on_threads(void (*work)(void*, int, int), void* context, int threads, double seconds);
