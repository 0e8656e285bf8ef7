% The warm protocol in MATLAB or Octave: fits a line to the x and y of each .mat file.
%   scavenge run --glob 'data/*.mat' --warm -- octave --no-gui --quiet examples/warm/fit_line.m
%   scavenge run --glob 'data/*.mat' --warm --name fit -- matlab -batch "run('fit_line.m')"
requests = fopen(getenv('SCAVENGE_REQUESTS'), 'r');
replies = getenv('SCAVENGE_REPLIES');
while true
    % Octave's fgetl looks past the end of the line, and would wait there for the next request.
    line = uint8([]);
    byte = fread(requests, 1, '*uint8');
    while ~isempty(byte) && byte ~= 10
        line(end + 1) = byte;
        byte = fread(requests, 1, '*uint8');
    end
    if isempty(byte)
        break
    end
    task = jsondecode(native2unicode(line, 'UTF-8'));
    try
        data = load(task.input);
        coefficients = polyfit(data.x, data.y, 1);
        residuals = data.y - polyval(coefficients, data.x);
        save(fullfile(task.output, 'fit.mat'), 'coefficients', 'residuals', '-v7');
        dlmwrite(fullfile(task.output, 'residuals.csv'), residuals(:));
        result = struct('slope', coefficients(1), 'intercept', coefficients(2));
        reply = struct('ok', true, 'result', result);
    catch problem
        reply = struct('ok', false, 'error', problem.message);
    end
    % Closing is the one way to flush that both MATLAB and Octave have.
    pipe = fopen(replies, 'w');
    fprintf(pipe, '%s\n', jsonencode(reply));
    fclose(pipe);
end
