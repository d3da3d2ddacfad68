-- What a reader is told about a task.
--include records
--include output

local function keep_up()
  if is_recent(load_json('clock')) then return end
  --include upkeep
  upkeep()
end

-- Loads a task for a reader. A lost worker's backlog may take several rounds; this task goes first.
local function load_current(id)
  local task, newer_format = load_task(id)
  if task and task.owner and not call('ZSCORE', LEASES, task.owner) then
    --include follow_ups
    lose(task)
    follow_up()
    return load_task(id)
  end
  return task, newer_format
end

local function view(task, tail_bytes)
  local run = run_key(task.id, task.attempt)
  local live = call('HMGET', run, 'head', 'start', 'size', 'heard', 'live')
  local head, size = tonumber(live[1]) or 0, tonumber(live[3]) or 0
  local served = task.list and call('EXISTS', task.route .. ':workers') or 0
  return {encoded[task], NOW, head, tonumber(live[2]) or 0, size, tonumber(live[4]) or 0,
    live[5] or '{}', tail_of(run, head, size, tail_bytes), served}
end
