-- What profiles are taken from. It uses the language as workload.lua does, on other problems.
local function ackermann(m, n)
  if m == 0 then return n + 1 end
  if n == 0 then return ackermann(m - 1, 1) end
  return ackermann(m - 1, ackermann(m, n - 1))
end

local function paths(x, y)
  if x < 1 or y < 1 then return 1 end
  return paths(x - 1, y) + paths(x, y - 1)
end

local function primes(limit)
  local composite, found = {}, {}
  for n = 2, limit do
    if not composite[n] then
      found[#found + 1] = n
      for multiple = n * n, limit, n do composite[multiple] = true end
    end
  end
  return found
end

local scrambled = {}
for index, prime in ipairs(primes(150000)) do scrambled[index] = prime * 7919 % 10007 end
table.sort(scrambled)

local lines, lengths = {}, {}
for index = 1, 8000 do lines[index] = string.format("key%d=%s", scrambled[index], index % 97) end
for key, value in table.concat(lines, ";"):gmatch("(%w+)=(%d+)") do lengths[key] = (lengths[key] or 0) + #value end
local total = 0.0
for key, length in pairs(lengths) do total = total + length / #key:upper():gsub("%d", "") end

local Stack = {}
Stack.__index = Stack
function Stack:push(value) self[#self + 1] = value end
local produce = coroutine.wrap(function() for n = 1, 5000 do coroutine.yield(n) end end)
local stack = setmetatable({}, Stack)
for _ = 1, 5000 do stack:push(produce()) end

print(ackermann(2, 300), paths(10, 10), #scrambled, total, #stack, pcall(error, "done"))
