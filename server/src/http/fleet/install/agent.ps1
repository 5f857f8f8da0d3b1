# Downloads the agent for this PC from one grid, verifies it, installs it, and runs its `join` with the arguments.
# The server fills in the words between at signs. It is all one block, so nothing runs if the download is cut off.
& {
    $ErrorActionPreference = 'Stop'
    if (-not $args) { throw 'give the join link' }
    # Each line has a platform, the checksum of its agent, and the name of that file. Windows on Arm runs x86-64 too.
    $builds = '@BUILDS@' -split '\r?\n'
    $platforms = @(if ($env:PROCESSOR_ARCHITECTURE -eq 'ARM64') { 'windows-aarch64' }) + 'windows-x86_64'
    $build = $platforms | ForEach-Object { $builds -like "$_ *" } | Select-Object -First 1
    if (-not $build) { throw 'this grid offers no agent for Windows; ask its admin for one' }
    $platform, $checksum, $name = $build -split ' '

    # This folder is on every user's PATH.
    $folder = Join-Path (Join-Path $env:LOCALAPPDATA 'Microsoft') 'WindowsApps'
    New-Item -ItemType Directory -Force $folder | Out-Null
    $program = Join-Path $folder 'idlegrid-agent.exe'
    $draft = "$program.part"
    try {
        Write-Host "Downloading the agent for $platform"
        curl.exe @CURL_OPTIONS@ --retry 3 -o $draft (@BUILDS_URL@ + $name)
        if ($LASTEXITCODE) { throw 'the agent could not be downloaded' }
        $found = (Get-FileHash -Algorithm SHA256 -LiteralPath $draft).Hash
        if ($found -ne $checksum) { throw "the download is damaged: its checksum is $found, and not $checksum" }
        Move-Item -Force -LiteralPath $draft $program
    } finally {
        Remove-Item -Force -LiteralPath $draft -ErrorAction Ignore
    }
    Write-Host "Installed $program"

    # The agent writes its questions to standard error, which is no failure.
    $ErrorActionPreference = 'Continue'
    & $program join @args
} @args
