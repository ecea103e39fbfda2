; Runs many launches, or slabs of them, in one call. `runtime/fusion/batch.py` builds the tables.

%Call = type {
  ptr,  ; 0: the table of tasks
  ptr,  ; 1: the parameters
  i64,  ; 2: their bytes
  ptr,  ; 3: the addresses that follow them in the frame
  i64,  ; 4: their bytes
  i64,  ; 5: a slab's first row
  i64   ; 6: its end
}

%Phase = type {
  ptr,  ; 0: where each list of calls begins, and where the last one ends
  i64   ; 1: how many lists of slabs there are, or 0 for one list of whole launches
}

declare ptr @llvm.stacksave.p0()
declare void @llvm.stackrestore.p0(ptr)

; No call prints, and only a whole launch can fail. That ends the batch, and its table of tasks is returned.
; Signals wait until the end, when `done` is set.
define ptr @labkit_run_batch(ptr %phases, i64 %count, ptr %done) {
entry:
  store i64 0, ptr @stopping
  store i64 0, ptr @failed
  store i64 0, ptr @log_size
  store ptr %done, ptr @exception  ; While one seems to be pending, polls leave Python alone.
  %end = getelementptr %Phase, ptr %phases, i64 %count
  br label %next
next:
  %phase = phi ptr [%phases, %entry], [%following, %whole], [%following, %slabs]
  %following = getelementptr %Phase, ptr %phase, i64 1
  %at_end = icmp eq ptr %phase, %end
  br i1 %at_end, label %finish, label %choose
choose:
  %fields = load %Phase, ptr %phase
  %lists = extractvalue %Phase %fields, 1
  %is_whole = icmp eq i64 %lists, 0
  br i1 %is_whole, label %whole, label %slabs
whole:
  %list = extractvalue %Phase %fields, 0
  %stopped = call ptr @run_calls(ptr %list, i64 0, i1 true)
  %all_ran = icmp eq ptr %stopped, null
  br i1 %all_ran, label %next, label %finish
slabs:
  call void @run_slabs(ptr %phase, i64 0)
  call i1 @labkit_end_task()
  br label %next
finish:
  %failed = phi ptr [null, %next], [%stopped, %whole]
  store ptr null, ptr @exception
  store i64 1, ptr %done
  ret ptr %failed
}

; A task whose chunks are the lists of a phase.
define internal void @run_slabs(ptr %phase, i64 %worker) {
  %fields = load %Phase, ptr %phase
  %starts = extractvalue %Phase %fields, 0
  %lists = extractvalue %Phase %fields, 1
  call void @labkit_share(i64 %worker, ptr @run_slabs, ptr %phase, i64 %lists, i64 1, i64 %lists)
  br label %claim
claim:
  %chunk = call i64 @labkit_claim(i64 %worker)
  %exists = icmp sge i64 %chunk, 0
  br i1 %exists, label %run, label %done
run:
  %list = getelementptr ptr, ptr %starts, i64 %chunk
  call ptr @run_calls(ptr %list, i64 %worker, i1 false)
  br label %claim
done:
  ret void
}

; The tasks of a whole launch share their loops, and must be waited for. A slab stays on its thread.
define internal ptr @run_calls(ptr %list, i64 %worker, i1 %are_whole) {
entry:
  %bounds = load [2 x ptr], ptr %list
  %begin = extractvalue [2 x ptr] %bounds, 0
  %end = extractvalue [2 x ptr] %bounds, 1
  %stack = call ptr @llvm.stacksave.p0()
  br label %next
next:
  %row = phi ptr [%begin, %entry], [%next_row, %next_task], [%next_row, %stopped]
  %next_row = getelementptr %Call, ptr %row, i64 1
  call void @llvm.stackrestore.p0(ptr %stack)
  %at_end = icmp eq ptr %row, %end
  br i1 %at_end, label %done, label %fill
fill:
  %call = load %Call, ptr %row
  %tasks = extractvalue %Call %call, 0
  %params = extractvalue %Call %call, 1
  %param_bytes = extractvalue %Call %call, 2
  %addresses = extractvalue %Call %call, 3
  %address_bytes = extractvalue %Call %call, 4
  %first_row = extractvalue %Call %call, 5
  %end_row = extractvalue %Call %call, 6
  %both = add i64 %param_bytes, %address_bytes
  %bytes = add i64 %both, 16
  %slab_frame = alloca i8, i64 %bytes, align 16
  %second_slot = getelementptr i64, ptr %slab_frame, i64 1
  %whole_frame = getelementptr i64, ptr %slab_frame, i64 2
  %address_slots = getelementptr i8, ptr %whole_frame, i64 %param_bytes
  store i64 %first_row, ptr %slab_frame
  store i64 %end_row, ptr %second_slot
  call void @llvm.memcpy.p0.p0.i64(ptr %whole_frame, ptr %params, i64 %param_bytes, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %address_slots, ptr %addresses, i64 %address_bytes, i1 false)
  %frame = select i1 %are_whole, ptr %whole_frame, ptr %slab_frame
  br label %next_task
next_task:
  %entry_of_task = phi ptr [%tasks, %fill], [%following, %run], [%following, %join]
  %following = getelementptr ptr, ptr %entry_of_task, i64 1
  %task = load ptr, ptr %entry_of_task
  %is_last = icmp eq ptr %task, null
  br i1 %is_last, label %next, label %run
run:
  call void %task(ptr %frame, i64 %worker)
  br i1 %are_whole, label %join, label %next_task
join:
  %stop = call i1 @labkit_end_task()
  br i1 %stop, label %stopped, label %next_task
stopped:  ; By a failure, or by `return`.
  store i64 0, ptr @stopping
  %failures = load i64, ptr @failed
  %has_returned = icmp eq i64 %failures, 0
  br i1 %has_returned, label %next, label %fail
fail:
  ret ptr %tasks
done:
  ret ptr null
}
