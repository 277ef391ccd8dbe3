// Counting what quick code does, and getting optimized code for it. `jit/worker/tiering.py` shows the calls.
//
// The process has no thread of ours, so the counting code itself asks the server, now and then, and never waits for a
// compiler, except where its larger frames could exhaust the stack. Threads may lose each other's counts.

// Optimizing a function takes about as long as it loses in so many looks.
enum { LOOKS_TO_BE_HOT = 32 };
// A small function is often entered much deeper than before, with no recursion. Its own frames then take little.
enum { GROWTH_OF_A_RECURSION = 32 << 10, FRAMES_OF_A_RECURSION = 4 << 10, MOST_STACK_GROWTH = 128 << 10 };
enum { MONOTONIC_CLOCK = 1 };
// In milliseconds.
enum { BETWEEN_POLLS = 4, POLLING_AFTER_A_WISH = 1000, BETWEEN_REMINDERS = 500, LONG_IN_ONE_FRAME = 20 };
// A continuation's address has its exit's number above these bits, so that one store sets both.
enum { EXIT_SHIFT = 48 };

// Each poll stops the program for a round trip, so there are none once nothing can be on its way.
static uint64_t next_poll, polls_until, silent_until;

static uint64_t milliseconds(void) {
  long now[2];
  return SYSTEM(clock_gettime, MONOTONIC_CLOCK, now) ? 0 : now[0] * 1000 + now[1] / 1000000 + 1;
}

// The quick code that an upgrade replaces may have been removed meanwhile. The lock is held.
static struct chunk *quick_chunk_for(const struct chunk *upgrade) {
  for (struct chunk *chunk = chunks; chunk; chunk = chunk->next)
    if (chunk->hook && chunk->owner == upgrade->owner && chunk->jumps[0].stub == upgrade->jumps[0].stub) return chunk;
  return 0;
}

static void install_upgrade(struct chunk *upgrade) {
  take_lock();
  struct chunk *quick = quick_chunk_for(upgrade);
  long status = quick ? map(upgrade) : 0;
  if (quick && status >= 0) {
    uintptr_t stub = (uintptr_t)quick->tier.home + upgrade->jumps[0].stub, target = upgrade->jumps[0].target;
    if (upgrade->exit) {
      __atomic_store_n(&quick->tier.continuation, target | (uint64_t)upgrade->exit << EXIT_SHIFT, __ATOMIC_RELEASE);
    } else if (upgrade->is_pack) {
      for (uint64_t at = 0; at < upgrade->jump_count; at++) {
        stub = (uintptr_t)quick->tier.home + upgrade->jumps[at].stub;
        if (!allow_writes(stub, 1)) write_jump(stub, upgrade->jumps[at].target), allow_writes(stub, 0);
      }
      quick->tier.is_upgraded = 1;
    } else if (!allow_writes(stub, 1)) {
      // It may lead to a replacement by now.
      if (target_of(stub) == quick->jumps[0].target) write_jump(stub, target);
      allow_writes(stub, 0);
      quick->tier.is_upgraded = 1;
    }
  }
  release_message(upgrade, status == 1);
  drop_lock();
}

// Takes all that the server has ready for this process. Whatever goes wrong, the quick code goes on.
static void ask_for_upgrades(struct chunk *quick, uint32_t want) {
  uint64_t mask = block_signals();
  for (struct chunk *reply; (reply = request(quick->tier.home, quick->jumps[0].stub, want, mask)); want = WANTS_NEWS) {
    if (!reply->size) {
      SYSTEM(munmap, reply, reply->message_size);
      break;
    }
    install_upgrade(reply);
  }
  restore_signals(mask);
}

// A frame's first word is when it was first seen here.
__attribute__((noinline)) static void look_up_from_work(struct chunk *quick, uint64_t *frame, uint32_t exit) {
  struct tier *tier = &quick->tier;
  uint64_t now = milliseconds();
  uint32_t want = 0;
  tier->ticks_left = TICKS_BETWEEN_LOOKS;
  if (frame && !*frame) *frame = now;
  uint32_t looks = ++tier->looks;
  if (now < silent_until) return;
  // The server optimizes first what it is told of most often: here, whenever the count has doubled.
  if (!tier->is_upgraded && looks >= LOOKS_TO_BE_HOT && (!(looks & (looks - 1)) || now >= tier->next_reminder)) {
    tier->next_reminder = now + BETWEEN_REMINDERS;
    want = WANTS_UPGRADE;
  } else if (frame && now - *frame >= LONG_IN_ONE_FRAME && now >= tier->next_exit_reminder) {
    // One exit at a time, until its continuation has come.
    if (!tier->awaited_exit || tier->awaited_exit == tier->continuation >> EXIT_SHIFT) tier->awaited_exit = exit;
    tier->next_exit_reminder = now + LONG_IN_ONE_FRAME * ++tier->exit_reminders;
    want = WANTS_EXIT + tier->awaited_exit;
  }
  if (want) polls_until = now + POLLING_AFTER_A_WISH;
  else if (now >= next_poll && now < polls_until) want = WANTS_NEWS;
  if (want) ask_for_upgrades(quick, want), next_poll = milliseconds() + BETWEEN_POLLS;
}

// Exit 0 is the function's entry, where `frame` is the top of its stack frame. For any other, this returns the
// continuation, if there is one.
static uintptr_t tick(const struct hook *hook, uint64_t *frame, uint32_t exit) {
  struct tier *tier = &hook->chunk->tier;
  if (--tier->ticks_left < 0) look_up_from_work(hook->chunk, exit ? frame : 0, exit);
  if (exit) {
    uintptr_t continuation = __atomic_load_n(&tier->continuation, __ATOMIC_ACQUIRE);
    return continuation >> EXIT_SHIFT == exit ? continuation & ((1ul << EXIT_SHIFT) - 1) : 0;
  }
  uintptr_t depth = (uintptr_t)__builtin_frame_address(0);
  if (depth > tier->shallowest) tier->shallowest = tier->deepest = depth, tier->stacked = 0;
  if (depth < tier->deepest) tier->deepest = depth, tier->stacked += (uintptr_t)frame - depth;
  uintptr_t allowed = tier->stacked < FRAMES_OF_A_RECURSION ? MOST_STACK_GROWTH : GROWTH_OF_A_RECURSION;
  if (tier->shallowest - depth > allowed && !tier->is_upgraded) {
    tier->shallowest = depth;
    ask_for_upgrades(hook->chunk, WANTS_OPTIMIZED);
  }
  return 0;
}
