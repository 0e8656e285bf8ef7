% Checkpoints in MATLAB or Octave: heat spreads along a rod. The input is the heat put in.
%   scavenge run --input 1 --checkpoint=file --local -- octave --no-gui --quiet examples/checkpoints/diffuse.m
% or, in this folder:
%   scavenge run --input 1 --checkpoint=file --local --name diffuse --no-placeholders -- matlab -batch diffuse
% A script cannot catch SIGTERM, so this looks for the file that appears at the warning.
if exist('OCTAVE_VERSION', 'builtin')
    % Octave would leave its variables in the working folder when Slurm signals it.
    crash_dumps_octave_core(false);
end
steps = str2double(getenv('STEPS'));
steps(isnan(steps)) = 20000;
save_seconds = str2double(getenv('SAVE_SECONDS'));
save_seconds(isnan(save_seconds)) = 300;

saved = fullfile(getenv('SCAVENGE_CHECKPOINT'), 'state.mat');
draft = fullfile(getenv('SCAVENGE_CHECKPOINT'), 'draft.mat');
state = struct('done', 0, 'heat', zeros(1, 20001));
state.heat(10001) = str2double(getenv('SCAVENGE_INPUT'));
if isfile(saved)
    state = load(saved);
end
fprintf('starts after step %d\n', state.done);

last_save = tic;
while state.done < steps
    state.heat = conv(state.heat, [0.25, 0.5, 0.25], 'same');
    state.done = state.done + 1;
    must_stop = isfile(getenv('SCAVENGE_WARNING'));
    if must_stop || toc(last_save) >= save_seconds
        save(draft, '-struct', 'state', '-v7');
        movefile(draft, saved, 'f');
        last_save = tic;
        fprintf('saved step %d\n', state.done);
    end
    if must_stop
        exit(75);
    end
end

file = fopen(fullfile(getenv('SCAVENGE_OUTPUT'), 'result.json'), 'w');
fprintf(file, '%s\n', jsonencode(struct('peak', max(state.heat), 'total', sum(state.heat))));
fclose(file);
