-- Takes notices out of a launcher's inbox for good.
--include transitions
for _, notice in ipairs(A.notices) do settle_notice(A.launcher, notice) end
return 1
