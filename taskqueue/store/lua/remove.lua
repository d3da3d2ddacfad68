-- Deletes a finished task with its output and its notice.
--include transitions
local task, newer_format = load_task(A.id)
if not task then return missing(A.id, newer_format) end
if not FINAL[task.state] then
  return refuse('INVALID', 'Task ' .. task.id .. ' has not ended. Cancel it first, then remove it.')
end
delete(task)
return 1
