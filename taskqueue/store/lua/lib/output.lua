-- An attempt's output: a head string, then a trimmed stream whose ids are end offsets.
-- Bytes [0, head) and [start, size) are kept. A short string repeats the tail, for cheap statuses.
local OUTPUTS = NS .. 'outputs'
local TAIL_BYTES = 8192
-- Added to the eviction score of running tasks, so that finished ones give way first.
local STILL_RUNNING = 1e13

local function run_key(id, attempt)
  return NS .. 'run:' .. id .. ':' .. attempt
end

local function extent(run)
  local found = call('HMGET', run, 'head', 'start', 'size', 'token')
  return tonumber(found[1]) or 0, tonumber(found[2]) or 0, tonumber(found[3]) or 0, found[4]
end

local function tail_of(run, head, size, bytes)
  if size == 0 then return '' end
  return call('GETRANGE', run .. (head == size and ':head' or ':tail'), -bytes, -1)
end

local function delete_output(run)
  call('UNLINK', run, run .. ':head', run .. ':stream', run .. ':tail')
  call('ZREM', OUTPUTS, run)
end

-- Keeps only the first and the last KiB. Gives the number of bytes freed.
local function evict_output(run)
  local KEEP = 1024
  local head, start, size = extent(run)
  call('ZREM', OUTPUTS, run)
  if size <= 4 * KEEP then return 0 end
  local first, last = call('GETRANGE', run .. ':head', 0, KEEP - 1), tail_of(run, head, size, KEEP)
  call('DEL', run .. ':stream')
  call('SET', run .. ':head', first)
  call('SET', run .. ':tail', last)
  if #last > 0 then call('XADD', run .. ':stream', size .. '-0', 'd', last) end
  call('HSET', run, 'head', #first, 'start', size - #last)
  return head + size - start
end
