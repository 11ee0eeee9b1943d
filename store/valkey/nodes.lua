-- KEYS[1] is a hash that has, for each node, when its entry ends, a space, and its description.
-- Without arguments it returns the nodes whose entries last, each followed by its description.
-- With a node, a description and milliseconds it enters that node, and returns whether it was there.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local entries, lasting, lasted = redis.call('HGETALL', KEYS[1]), {}, 0

for i = 1, #entries, 2 do
	local ends, description = string.match(entries[i + 1], '^(%d+) (.*)$')
	if tonumber(ends) > now then
		table.insert(lasting, entries[i])
		table.insert(lasting, description)
		if entries[i] == ARGV[1] then
			lasted = 1
		end
	elseif #ARGV > 0 then
		redis.call('HDEL', KEYS[1], entries[i])
	end
end

if #ARGV == 0 then
	return lasting
end
redis.call('HSET', KEYS[1], ARGV[1], string.format('%d ', now + ARGV[3]) .. ARGV[2])
return lasted
