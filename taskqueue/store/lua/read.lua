-- The views of some tasks. With A.settle, a final task's notice leaves that launcher's inbox.
--include views
--include notices
keep_up()
local tasks = {}
for _, id in ipairs(A.ids) do
  local task, newer_format = load_current(id)
  if task then
    table.insert(tasks, task)
  elseif not A.skip_missing then
    return missing(id, newer_format)
  end
end
local views = {}
for i, task in ipairs(tasks) do
  if FINAL[task.state] and task.launcher == A.settle then settle_notice(A.settle, task.id) end
  views[i] = view(task, A.tail)
end
return views
