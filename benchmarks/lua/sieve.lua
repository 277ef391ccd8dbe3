-- Integer loops over a table.
local count = 0
for _ = 1, 2500 do
  local is_prime = {}
  for n = 1, 50000 do is_prime[n] = true end
  count = 0
  for n = 2, 50000 do
    if is_prime[n] then
      count = count + 1
      for multiple = n * n, 50000, n do is_prime[multiple] = false end
    end
  end
end
print(count)
