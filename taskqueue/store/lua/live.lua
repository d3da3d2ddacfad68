-- A page of the ids and sequence numbers of a launcher's unfinished tasks.
return call('ZRANGEBYSCORE', NS .. 'live:' .. A.launcher, '(' .. A.after, '+inf', 'WITHSCORES', 'LIMIT', 0, 1000)
