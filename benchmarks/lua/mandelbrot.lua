-- Floating-point loops.
local size, inside = 2600, 0
for y = 0, size - 1 do
  for x = 0, size - 1 do
    local cr, ci, zr, zi, turns = 2 * x / size - 1.5, 2 * y / size - 1, 0.0, 0.0, 0
    while turns < 100 and zr * zr + zi * zi < 4 do
      zr, zi, turns = zr * zr - zi * zi + cr, 2 * zr * zi + ci, turns + 1
    end
    if turns == 100 then inside = inside + 1 end
  end
end
print(inside)
