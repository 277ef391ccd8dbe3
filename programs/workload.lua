-- A little of everything: calls, tables, strings, closures, errors and coroutines.
local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end

local words = {}
for i = 1, 20000 do words[i] = string.format("%x", i * 2654435761 % 1000003) end
table.sort(words)
local _, digits = table.concat(words):gsub("%d", "")

local caught = 0
for i = 1, 2000 do
  if not pcall(function() if i % 3 == 0 then error("no") end end) then caught = caught + 1 end
end

local squares = coroutine.wrap(function() for i = 1, 10000 do coroutine.yield(i * i) end end)
local sum = 0
for _ = 1, 10000 do sum = sum + squares() end

print(fib(27), words[1], words[#words], digits, caught, sum)
