-- KEYS are tallies. ARGV[1] is the number of slots in a window, or 0 to count nothing and return
-- what each tally has. Two arguments follow for each key: its window in milliseconds, and its limit or 0.
--
-- A tally is doubles: its total, and then for each slot, oldest first, when the slot's
-- first event leaves the window, when its last does, and how many it has.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
local slotsPerWindow, slotSize = tonumber(ARGV[1]), 24
local totals, slots, full, longest = {}, {}, nil, -1

for i, key in ipairs(KEYS) do
	local tally = redis.call('GET', key) or struct.pack('>d', 0)
	local total, first = struct.unpack('>d', tally)
	while first < #tally do
		local _, leaves, count = struct.unpack('>ddd', tally, first)
		if leaves > now then
			break
		end
		total, first = total - count, first + slotSize
	end
	totals[i], slots[i] = total, string.sub(tally, first)

	local most = tonumber(ARGV[2 * i + 1])
	while most > 0 and total >= most do
		local _, leaves, count = struct.unpack('>ddd', tally, first)
		total, first = total - count, first + slotSize
		if leaves - now > longest then
			full, longest = i, leaves - now
		end
	end
end

if slotsPerWindow == 0 then
	return totals
elseif full then
	return { full - 1, math.ceil(longest) }
end

-- Each tally is written from what was read above, so one that is named twice counts once.
for i, key in ipairs(KEYS) do
	local window, kept = tonumber(ARGV[2 * i]), slots[i]
	local opens, leaves, count = now + window, now + window, 1
	if #kept > 0 then
		local lastOpens, lastLeaves, lastCount = struct.unpack('>ddd', kept, #kept - slotSize + 1)
		if leaves - lastOpens <= window / slotsPerWindow then
			opens, leaves, count, kept = lastOpens, math.max(lastLeaves, leaves), lastCount + 1, string.sub(kept, 1, -slotSize - 1)
		end
	end
	local tally = struct.pack('>d', totals[i] + 1) .. kept .. struct.pack('>ddd', opens, leaves, count)
	redis.call('SET', key, tally, 'PX', string.format('%d', math.ceil(leaves - now)))
end
return {}
