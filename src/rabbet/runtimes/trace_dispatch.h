// The tables of labels through which interpreters are diverted while a thread traces: see `dispatch_tables.py`.

struct dispatch { struct dispatch *next; void *volatile *copy; void *const *table; void *diverted; uint64_t count; };

static struct dispatch *dispatch_tables;
static int dispatch_lock; // The process that holds it.
static bool are_diverted;

static void fill(struct dispatch *each) {
  for (uint64_t at = 0; at < each->count; at++) each->copy[at] = are_diverted ? each->diverted : each->table[at];
}

// After `__rabbet_trace_wanted` has changed, or to add a table or take one out. If another process seems to hold the
// lock, one of its threads was half way through as it forked.
static void update_dispatch(struct dispatch *added, struct dispatch *removed) {
  if (!added && !__atomic_load_n(&dispatch_tables, __ATOMIC_SEQ_CST)) return;
  uint64_t mask = block_signals();
  int self = SYSTEM(getpid, 0), holder;
  while ((holder = __atomic_exchange_n(&dispatch_lock, self, __ATOMIC_ACQUIRE)) == self) SYSTEM(sched_yield, 0);
  if (added) added->next = dispatch_tables, __atomic_store_n(&dispatch_tables, added, __ATOMIC_SEQ_CST);
  bool were_diverted = are_diverted;
  are_diverted = __atomic_load_n(&__rabbet_trace_wanted, __ATOMIC_SEQ_CST);
  for (struct dispatch **link = &dispatch_tables; *link;) {
    if (*link == added || are_diverted != were_diverted || holder) fill(*link);
    if (*link == removed) *link = removed->next;
    else link = &(*link)->next;
  }
  __atomic_store_n(&dispatch_lock, 0, __ATOMIC_RELEASE);
  restore_signals(mask);
}

// A module's constructor and destructor call these.
WEAK void __rabbet_trace_add_dispatch(struct dispatch *table) { update_dispatch(table, 0); }
WEAK void __rabbet_trace_remove_dispatch(struct dispatch *table) { update_dispatch(0, table); }

static void mend_dispatch_in_child(void) {
  if (dispatch_lock) update_dispatch(0, 0);
}
