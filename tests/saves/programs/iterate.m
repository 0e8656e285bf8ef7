% Iterates a random matrix, and writes to the folder that is its argument.
out = argv(){1};
randn('seed', 5);
x = randn(200);
sums = fopen([out '/sums'], 'w');
for step = 1:4
  for turn = 1:30
    x = tanh(x * randn(200) / 14);
  end
  fprintf(sums, '%d %.17g\n', step, sum(x(:)));
  fflush(sums);
  system(sprintf('gate %d', step));
end
fclose(sums);
dlmwrite([out '/x.csv'], x, 'precision', 17);
