-- Fleet-wide limits. A task takes all of its places at once or none, so limits cannot deadlock.
--include tickets

local function has_room(gate)
  local limit = gate.limit or tonumber(call('HGET', NS .. 'limits', gate.name))
  return not limit or call('SCARD', NS .. 'places:' .. gate.name) < limit
end

local function someone_is_ahead(gate, task)
  return call('ZCOUNT', NS .. 'line:' .. gate.name, '-inf', '(' .. task.seq) > 0
end

-- Queues the task for a worker, or in the line of the first limit that holds it back.
local function admit(task, place)
  for _, gate in ipairs(task.gates or {}) do
    if not has_room(gate) or someone_is_ahead(gate, task) then
      task.waiting, task.line = 'limit', gate.name
      call('ZADD', NS .. 'line:' .. gate.name, task.seq, task.id)
      return
    end
  end
  for _, gate in ipairs(task.gates or {}) do
    call('SADD', NS .. 'places:' .. gate.name, task.id)
  end
  enqueue(task, place)
end

local function give_up_places(task)
  if task.line then call('ZREM', NS .. 'line:' .. task.line, task.id) end
  task.line = nil
  for _, gate in ipairs(task.gates or {}) do
    call('SREM', NS .. 'places:' .. gate.name, task.id)
    if call('EXISTS', NS .. 'line:' .. gate.name) == 1 then schedule('admit ' .. gate.name) end
  end
end

local function admit_next(name)
  local id = call('ZRANGE', NS .. 'line:' .. name, 0, 0)[1]
  local task = id and load_task(id)
  if not task then return end
  for _, gate in ipairs(task.gates) do
    if gate.name == name and not has_room(gate) then return end
  end
  call('ZREM', NS .. 'line:' .. name, id)
  task.line = nil
  admit(task)
  save(task)
  schedule('admit ' .. name)
end
