-- The reconciler's round. Workers run it on a timer, and readers when nobody else has.
--include follow_ups

local LEASES = NS .. 'leases'

local function stop_serving(owner, queues)
  for _, queue in ipairs(queues) do call('SREM', queue .. ':workers', owner) end
end

local function retire(owner)
  local worker = load_json('worker:' .. owner)
  call('ZREM', LEASES, owner)
  if not worker then return end
  call('DEL', NS .. 'worker:' .. owner, NS .. 'control:' .. owner)
  stop_serving(owner, worker.open_queues)
  stop_serving(owner, worker.kin_queues)
  for _, queue in ipairs(worker.kin_queues) do
    for _, suffix in ipairs({'', '\6\0223', '\6\0226'}) do schedule('reroute ' .. queue .. suffix) end
  end
  schedule('lost ' .. owner)
  wake('workers')
end

local function server_info(section)
  local text = redis.pcall('INFO', section)
  return function(name)
    return type(text) == 'string' and string.match(text, '\n' .. name .. ':([^\r]*)') or nil
  end
end

-- Redis's event loop turns `hz` times a second even with no client. Turns that no client caused
-- are thus a clock that stands still while Redis is stopped or its machine sleeps.
local function read_clock()
  local server, stats = server_info('server'), server_info('stats')
  local turns = stats('eventloop_cycles')
  return {at = NOW, run = server('run_id'), hz = tonumber(server('configured_hz')),
    idle = turns and turns - stats('total_reads_processed') - stats('total_connections_received')}
end

local function was_away(before, now)
  local gap = now.at - before.at
  if gap < 1000 then return false end
  if not (before.idle and now.idle) then return true end
  return (now.idle - before.idle) * 1000 / now.hz < 0.7 * gap
end

-- After a restart every worker gets a new lease. After a pause, which is an inference, only once
-- per silence: else a busy server with rare readers would never lose a dead worker.
local function forgive_silence(restarted)
  for _, owner in ipairs(call('ZRANGE', LEASES, 0, -1)) do
    local worker = load_json('worker:' .. owner)
    if worker and (restarted or not worker.forgiven) then
      worker.forgiven = true
      call('SET', NS .. 'worker:' .. owner, cjson.encode(worker))
      call('ZADD', LEASES, 'GT', NOW + worker.lease, owner)
    end
  end
end

-- Drops the oldest output once Redis is four fifths full. Gives the number of bytes freed.
local function relieve_memory()
  local memory = server_info('memory')
  local limit = tonumber(memory('maxmemory')) or 0
  if limit == 0 then return 0 end
  local used = memory('used_memory') - (memory('mem_not_counted_for_evict') or 0)
  local freed = 0
  if used < 0.8 * limit then return 0 end
  for _, run in ipairs(call('ZRANGE', OUTPUTS, 0, BATCH)) do
    freed = freed + evict_output(run)
    if used - freed < 0.7 * limit then break end
  end
  return freed
end

local function forget_old_sessions()
  for _, name in ipairs(call('ZRANGEBYSCORE', NS .. 'sessions', '-inf', NOW - WEEK, 'LIMIT', 0, BATCH)) do
    if call('EXISTS', NS .. 'live:s:' .. name) == 1 then
      call('ZADD', NS .. 'sessions', NOW - DAY, name)
    else
      call('ZREM', NS .. 'sessions', name)
      call('DEL', NS .. 'session:' .. name, NS .. 'verified:' .. name)
    end
  end
end

-- True if follow-up work is still due.
local function upkeep()
  if not stored_format then return false end
  local before = load_json('clock')
  if before and NOW - before.at < 400 and NOW >= before.at then return false end
  local now = read_clock()
  if before and (before.run ~= now.run or was_away(before, now)) then forgive_silence(before.run ~= now.run) end
  call('SET', NS .. 'clock', cjson.encode(now))
  for _, owner in ipairs(call('ZRANGEBYSCORE', LEASES, '-inf', NOW, 'LIMIT', 0, BATCH)) do retire(owner) end
  for _, list in ipairs(call('SRANDMEMBER', NS .. 'lists', 20)) do resend_lost_tickets(list) end
  relieve_memory()
  forget_old_sessions()
  return run_due_jobs()
end
