; Run-time support for CPU kernels: the thread pool, polling for interrupts, and the log of prints and
; failed checks. One kernel runs at a time, so the state is global. Worker 0 is the calling thread.
; `support.py` compiles this, and defines @relax, @read_clock, @without_flushing and @workers,
; which depend on the machine.
;
; Arm may reorder plain accesses, so data passes between threads only through @gate and @log_lock, which are
; released by the writer and acquired by the reader. A thread that goes to sleep sets its flag and then looks
; for news, and its waker gives the news and then looks at the flag. Both use seq_cst, so one sees the other.

; Each worker has two cache lines of its own.
%Worker = type {
  i64,       ; 0: the next chunk of its share, which others may claim too
  i64,       ; 1: the end of its share
  i64,       ; 2: how many shares it has found empty
  i64,       ; 3: 1 while it sleeps
  ptr,       ; 4: the lock that it sleeps on
  [11 x i64]
}

; A wait that keeps its core.
%Spin = type {
  i64,  ; 0: its rounds so far
  i64   ; 1: the time at which it gives up
}

@labkit_zeros = constant [4096 x i8] zeroinitializer, align 64
@epoch = internal global i64 0, align 128      ; Counts the loops that have been shared.
@gate = internal global i64 0, align 128       ; Bit 0: workers may join. Above it: how many have.
@task = internal global ptr null, align 128
@frame = internal global ptr null
@team = internal global i64 0
@stopping = internal global i64 0, align 128
@failed = internal global i64 0
@polls = internal global i64 0, align 128
@log_lock = internal global i64 0, align 128
@log_size = internal global i64 0
@log = internal global [1048576 x i8] zeroinitializer, align 64
@exception = internal global [3 x ptr] zeroinitializer
@labkit_on_poll = global ptr null              ; The Python function that empties the log.
@labkit_nap_lock = global ptr null             ; Always held, so that waiting for it is a portable sleep.
@labkit_times_tasks = global i64 0             ; If set, the slot n + 1 before a frame sums task n's nanoseconds.

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare void @Py_DecRef(ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @PyThread_start_new_thread(ptr, ptr)  ; A long, which has 32 bits on Windows.
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.smin.i64(i64, i64)

; ---- Launching

; Runs a kernel's tasks. Gives nonzero if there is a log to read or an exception to raise.
define i64 @labkit_launch(ptr %tasks, ptr %frame) {
entry:
  store i64 0, ptr @stopping
  store i64 0, ptr @failed
  store i64 0, ptr @polls
  store i64 0, ptr @log_size
  store ptr null, ptr @exception  ; A second interrupt can keep the last one from being raised.
  %timing = load i1, ptr @labkit_times_tasks
  %began = call i64 @nanoseconds(i1 %timing)
  br label %next
next:
  %row = phi ptr [%tasks, %entry], [%following, %run]
  %slot = phi ptr [%frame, %entry], [%total_slot, %run]
  %before = phi i64 [%began, %entry], [%after, %run]
  %task = load ptr, ptr %row
  %at_end = icmp eq ptr %task, null
  br i1 %at_end, label %done, label %run
run:
  call void %task(ptr %frame, i64 0)
  %following = getelementptr ptr, ptr %row, i64 1
  %stop = call i1 @labkit_end_task()
  %after = call i64 @nanoseconds(i1 %timing)
  %took = sub i64 %after, %before
  %total_slot = getelementptr i64, ptr %slot, i64 -1
  %total = load i64, ptr %total_slot
  %longer = add i64 %total, %took
  store i64 %longer, ptr %total_slot
  br i1 %stop, label %done, label %next
done:
  %logged = load i64, ptr @log_size
  %exception = load i64, ptr @exception
  %failed = load i64, ptr @failed
  %either = or i64 %logged, %exception
  %any = or i64 %either, %failed
  ret i64 %any
}

define internal i64 @nanoseconds(i1 %wanted) {
  br i1 %wanted, label %read, label %skip
read:
  %now = call i64 @read_clock()
  ret i64 %now
skip:
  ret i64 0
}

define void @labkit_stop() {
  store atomic i64 1, ptr @stopping monotonic, align 8
  ret void
}

define internal i1 @is_stopping() {
  %flag = load atomic i64, ptr @stopping monotonic, align 8
  %set = icmp ne i64 %flag, 0
  ret i1 %set
}

; ---- Interrupts

; Generated code calls this about once a millisecond. Gives whether it must stop.
define i1 @labkit_poll(i64 %worker) {
  %is_caller = icmp eq i64 %worker, 0
  br i1 %is_caller, label %count, label %done
count:
  %before = load i64, ptr @polls
  %polls = add i64 %before, 1
  store i64 %polls, ptr @polls
  %phase = and i64 %polls, 31
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %visit, label %done
visit:
  call void @without_flushing(ptr @visit_python)
  br label %done
done:
  %stop = call i1 @is_stopping()
  ret i1 %stop
}

; Runs signal handlers and shows what has been printed. An exception, or a failed check, stops the kernel.
define internal void @visit_python() {
  %pending = load ptr, ptr @exception
  %has_raised = icmp ne ptr %pending, null
  br i1 %has_raised, label %done, label %visit
visit:
  %gil = call i32 @PyGILState_Ensure()
  %signalled = call i32 @PyErr_CheckSignals()
  %quiet = icmp eq i32 %signalled, 0
  br i1 %quiet, label %show, label %fetch
show:
  %on_poll = load ptr, ptr @labkit_on_poll
  %result = call ptr @PyObject_CallNoArgs(ptr %on_poll)
  call void @Py_DecRef(ptr %result)
  br label %fetch
fetch:
  %value = getelementptr ptr, ptr @exception, i64 1
  %traceback = getelementptr ptr, ptr @exception, i64 2
  call void @PyErr_Fetch(ptr @exception, ptr %value, ptr %traceback)
  call void @PyGILState_Release(i32 %gil)
  %raised = load i64, ptr @exception
  %failed = load atomic i64, ptr @failed monotonic, align 8
  %either = or i64 %raised, %failed
  %stop = icmp ne i64 %either, 0
  br i1 %stop, label %halt, label %done
halt:
  call void @labkit_stop()
  br label %done
done:
  ret void
}

; Call with the GIL. Raises what a signal handler raised during the launch, if anything.
define void @labkit_raise() {
  %saved = load [3 x ptr], ptr @exception
  store [3 x ptr] zeroinitializer, ptr @exception
  %type = extractvalue [3 x ptr] %saved, 0
  %value = extractvalue [3 x ptr] %saved, 1
  %traceback = extractvalue [3 x ptr] %saved, 2
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret void
}

define internal void @nap() {
  %lock = load ptr, ptr @labkit_nap_lock
  call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 100, i32 0)
  ret void
}

; ---- The log

define internal i64 @lock_log() {
  br label %try
try:
  %held = atomicrmw xchg ptr @log_lock, i64 1 acquire
  %free = icmp eq i64 %held, 0
  br i1 %free, label %done, label %wait
wait:
  call void @relax()
  br label %try
done:
  %size = load i64, ptr @log_size
  ret i64 %size
}

define internal void @unlock_log(i64 %size) {
  store i64 %size, ptr @log_size
  store atomic i64 0, ptr @log_lock release, align 8
  ret void
}

; Appends a record, waiting for room if need be. Gives whether the kernel must stop.
define i1 @labkit_log(i64 %worker, ptr %record, i64 %bytes) {
  br label %try
try:
  %size = call i64 @lock_log()
  %grown = add i64 %size, %bytes
  %fits = icmp ule i64 %grown, 1048576
  br i1 %fits, label %append, label %full
append:
  %end = getelementptr i8, ptr @log, i64 %size
  call void @llvm.memcpy.p0.p0.i64(ptr %end, ptr %record, i64 %bytes, i1 false)
  call void @unlock_log(i64 %grown)
  ret i1 false
full:
  call void @unlock_log(i64 %size)
  %pending = load volatile ptr, ptr @exception
  %has_raised = icmp ne ptr %pending, null
  br i1 %has_raised, label %give_up, label %make_room
give_up:
  ret i1 true
make_room:
  %is_caller = icmp eq i64 %worker, 0
  br i1 %is_caller, label %empty, label %wait
empty:
  call void @without_flushing(ptr @visit_python)
  br label %try
wait:
  call void @nap()
  br label %try
}

; Logs a failed check, if it is the launch's first.
define void @labkit_fail(i64 %worker, ptr %record, i64 %bytes) {
  %earlier = atomicrmw xchg ptr @failed, i64 1 monotonic
  %first = icmp eq i64 %earlier, 0
  br i1 %first, label %report, label %done
report:
  call i1 @labkit_log(i64 %worker, ptr %record, i64 %bytes)
  br label %done
done:
  ret void
}

; Call with the GIL. Empties the log into a bytes object.
define ptr @labkit_take_log() {
  %size = call i64 @lock_log()
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr @log, i64 %size)
  call void @unlock_log(i64 0)
  ret ptr %bytes
}

; ---- Waiting

; One round of a spin. Gives whether to go on. A round's time differs tenfold between processors, so the clock
; decides. It is first read after some rounds, by when most waits are over.
define internal i1 @keep_spinning(ptr %spin, i64 %nanoseconds) {
  call void @relax()
  %before = load i64, ptr %spin
  %rounds = add i64 %before, 1
  store i64 %rounds, ptr %spin
  %phase = and i64 %rounds, 63
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %look, label %go_on
look:
  %now = call i64 @read_clock()
  %deadline_slot = getelementptr %Spin, ptr %spin, i64 0, i32 1
  %is_first = icmp eq i64 %rounds, 64
  br i1 %is_first, label %start, label %compare
start:
  %later = add i64 %now, %nanoseconds
  store i64 %later, ptr %deadline_slot
  br label %go_on
compare:
  %deadline = load i64, ptr %deadline_slot
  %patient = icmp slt i64 %now, %deadline
  ret i1 %patient
go_on:
  ret i1 true
}

; Sleeps until `wake`, unless the word has changed from `seen`. With -1 microseconds, there is no time limit.
define internal void @sleep_unless_changed(i64 %worker, ptr %word, i64 %seen, i64 %microseconds) {
  %sleeping = getelementptr %Worker, ptr @workers, i64 %worker, i32 3
  %lock_slot = getelementptr %Worker, ptr @workers, i64 %worker, i32 4
  %lock = load ptr, ptr %lock_slot
  store atomic i64 1, ptr %sleeping seq_cst, align 8
  %latest = load atomic i64, ptr %word seq_cst, align 8
  %missed = icmp ne i64 %latest, %seen
  br i1 %missed, label %get_up, label %block
block:
  %outcome = call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 %microseconds, i32 0)
  %woken = icmp eq i32 %outcome, 1
  br i1 %woken, label %done, label %get_up
get_up:
  %still_sleeping = atomicrmw xchg ptr %sleeping, i64 0 seq_cst
  %unnoticed = icmp ne i64 %still_sleeping, 0
  br i1 %unnoticed, label %done, label %take_back
take_back:  ; A waker has cleared the flag, and releases the lock.
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %done
done:
  ret void
}

define internal void @wake(i64 %worker) {
  %sleeping = getelementptr %Worker, ptr @workers, i64 %worker, i32 3
  %flag = load atomic i64, ptr %sleeping seq_cst, align 8
  %is_awake = icmp eq i64 %flag, 0
  br i1 %is_awake, label %done, label %claim
claim:
  %was_sleeping = atomicrmw xchg ptr %sleeping, i64 0 seq_cst
  %must_wake = icmp ne i64 %was_sleeping, 0
  br i1 %must_wake, label %release, label %done
release:
  %lock_slot = getelementptr %Worker, ptr @workers, i64 %worker, i32 4
  %lock = load ptr, ptr %lock_slot
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}

; ---- The pool

; On the calling thread, gives each of `wanted` workers an equal share of the chunks and wakes them.
; They run `task` from its start, and pass through here without effect.
define void @labkit_share(i64 %worker, ptr %task, ptr %frame, i64 %steps, i64 %chunk, i64 %wanted) {
entry:
  %is_caller = icmp eq i64 %worker, 0
  br i1 %is_caller, label %plan, label %done
plan:
  %padded = add i64 %steps, %chunk
  %rounded = sub i64 %padded, 1
  %chunks = udiv i64 %rounded, %chunk
  %team = call i64 @llvm.smin.i64(i64 %wanted, i64 %chunks)
  store ptr %task, ptr @task
  store ptr %frame, ptr @frame
  store i64 %team, ptr @team
  %own_misses = getelementptr %Worker, ptr @workers, i64 0, i32 2
  store i64 0, ptr %own_misses
  %empty = icmp eq i64 %team, 0
  br i1 %empty, label %done, label %deal
deal:
  %member = phi i64 [0, %plan], [%next_member, %deal]
  %first = phi i64 [0, %plan], [%last, %deal]
  %chunks_left = sub i64 %chunks, %first
  %members_left = sub i64 %team, %member
  %share = udiv i64 %chunks_left, %members_left
  %last = add i64 %first, %share
  %next = getelementptr %Worker, ptr @workers, i64 %member, i32 0
  %end = getelementptr %Worker, ptr @workers, i64 %member, i32 1
  %misses = getelementptr %Worker, ptr @workers, i64 %member, i32 2
  store i64 %first, ptr %next
  store i64 %last, ptr %end
  store i64 0, ptr %misses
  %next_member = add i64 %member, 1
  %dealt = icmp eq i64 %next_member, %team
  br i1 %dealt, label %dealt_all, label %deal
dealt_all:
  %alone = icmp eq i64 %team, 1
  br i1 %alone, label %done, label %open
open:
  atomicrmw or ptr @gate, i64 1 seq_cst
  atomicrmw add ptr @epoch, i64 1 seq_cst
  br label %wake
wake:
  %sleeper = phi i64 [1, %open], [%next_sleeper, %wake]
  call void @wake(i64 %sleeper)
  %next_sleeper = add i64 %sleeper, 1
  %all_woken = icmp eq i64 %next_sleeper, %team
  br i1 %all_woken, label %done, label %wake
done:
  ret void
}

; The next chunk from this worker's share, then from the others', or -1.
define i64 @labkit_claim(i64 %worker) {
entry:
  %team = load i64, ptr @team
  %misses_slot = getelementptr %Worker, ptr @workers, i64 %worker, i32 2
  %stop = call i1 @is_stopping()
  br i1 %stop, label %none, label %look
look:
  %misses = load i64, ptr %misses_slot
  %exhausted = icmp uge i64 %misses, %team
  br i1 %exhausted, label %none, label %take
take:
  %unwrapped = add i64 %worker, %misses
  %wrapped = sub i64 %unwrapped, %team
  %wraps = icmp uge i64 %unwrapped, %team
  %owner = select i1 %wraps, i64 %wrapped, i64 %unwrapped
  %next = getelementptr %Worker, ptr @workers, i64 %owner, i32 0
  %end_slot = getelementptr %Worker, ptr @workers, i64 %owner, i32 1
  %chunk = atomicrmw add ptr %next, i64 1 monotonic
  %end = load i64, ptr %end_slot
  %exists = icmp ult i64 %chunk, %end
  br i1 %exists, label %found, label %miss
found:
  ret i64 %chunk
miss:
  %more_misses = add i64 %misses, 1
  store i64 %more_misses, ptr %misses_slot
  br label %look
none:
  ret i64 -1
}

; Waits for the workers that have joined. One that is still waking up is not waited for: its share has
; been claimed by others. Gives whether the kernel must stop.
define i1 @labkit_end_task() {
entry:
  %spin = alloca %Spin
  %state = load atomic i64, ptr @gate monotonic, align 8
  %is_open = trunc i64 %state to i1
  br i1 %is_open, label %close, label %done
close:
  atomicrmw and ptr @gate, i64 -2 seq_cst
  store i64 0, ptr %spin
  br label %wait
wait:
  %inside = load atomic i64, ptr @gate acquire, align 8
  %all_out = icmp eq i64 %inside, 0
  br i1 %all_out, label %done, label %pass_time
pass_time:
  %patient = call i1 @keep_spinning(ptr %spin, i64 1000000)
  br i1 %patient, label %wait, label %sleep
sleep:  ; The last worker wakes the caller, since on Windows the shortest timed sleep can take 15 ms.
  %awaited = phi i64 [%inside, %pass_time], [%remaining, %visit]
  call void @sleep_unless_changed(i64 0, ptr @gate, i64 %awaited, i64 5000)
  %remaining = load atomic i64, ptr @gate acquire, align 8
  %all_left = icmp eq i64 %remaining, 0
  br i1 %all_left, label %done, label %visit
visit:
  call void @without_flushing(ptr @visit_python)
  br label %sleep
done:
  %stop = call i1 @is_stopping()
  ret i1 %stop
}

; A worker's life: spin for a while after each loop, since the next usually follows at once, then sleep.
define internal void @serve(ptr %argument) {
entry:
  %worker = ptrtoint ptr %argument to i64
  %spin = alloca %Spin
  store i64 0, ptr %spin
  br label %idle
idle:
  %seen = phi i64 [0, %entry], [%now, %leave], [%now, %wake_caller], [%seen, %pass_time], [%seen, %sleep]
  %now = load atomic i64, ptr @epoch acquire, align 8
  %fresh = icmp ne i64 %now, %seen
  br i1 %fresh, label %join, label %pass_time
pass_time:
  %patient = call i1 @keep_spinning(ptr %spin, i64 400000)
  br i1 %patient, label %idle, label %sleep
sleep:
  call void @sleep_unless_changed(i64 %worker, ptr @epoch, i64 %seen, i64 -1)
  store i64 0, ptr %spin
  br label %idle
join:
  %state = atomicrmw add ptr @gate, i64 2 seq_cst
  %is_open = trunc i64 %state to i1
  br i1 %is_open, label %check_team, label %renew
check_team:
  %team = load i64, ptr @team
  %wanted = icmp ult i64 %worker, %team
  br i1 %wanted, label %work, label %leave
work:
  %task = load ptr, ptr @task
  %frame = load ptr, ptr @frame
  call void %task(ptr %frame, i64 %worker)
  br label %renew
renew:  ; Loops that do not want this worker do not keep it spinning.
  store i64 0, ptr %spin
  br label %leave
leave:
  %before = atomicrmw sub ptr @gate, i64 2 seq_cst
  %is_last = icmp eq i64 %before, 2
  br i1 %is_last, label %wake_caller, label %idle
wake_caller:
  call void @wake(i64 0)
  br label %idle
}

; A lock that is already held.
define ptr @labkit_held_lock() {
  %lock = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  ret ptr %lock
}

define internal void @prepare_to_sleep(i64 %worker) {
  %lock = call ptr @labkit_held_lock()
  %lock_slot = getelementptr %Worker, ptr @workers, i64 %worker, i32 4
  %sleeping = getelementptr %Worker, ptr @workers, i64 %worker, i32 3
  store ptr %lock, ptr %lock_slot
  store i64 0, ptr %sleeping
  ret void
}

; Call with the GIL. Gives -1 if the system has no more threads.
define i64 @labkit_start_worker(i64 %worker) {
  call void @prepare_to_sleep(i64 %worker)
  %argument = inttoptr i64 %worker to ptr
  %thread = call i32 @PyThread_start_new_thread(ptr @serve, ptr %argument)
  %outcome = sext i32 %thread to i64
  ret i64 %outcome
}

; At the start, and after a fork: the child has none of the workers that may have been inside.
define void @labkit_forget_workers() {
  call void @prepare_to_sleep(i64 0)
  store i64 0, ptr @gate
  store i64 0, ptr @log_lock
  ret void
}
