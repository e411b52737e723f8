// Starts `dia lsp`, which does all the work but the first colours.

const fs = require("fs");
const path = require("path");
const { commands, window, workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const IN_VENV = process.platform === "win32" ? ".venv/Scripts/dia.exe" : ".venv/bin/dia";

let client;
let restarted = Promise.resolve();

function diaCommand() {
  const own = (workspace.workspaceFolders ?? []).map((folder) => path.join(folder.uri.fsPath, IN_VENV));
  return workspace.getConfiguration("dia").get("path") || own.find(fs.existsSync) || "dia";
}

async function stop() {
  if (client?.isRunning()) await client.stop();
}

async function start(options) {
  const command = diaCommand();
  client = new LanguageClient("dia", { command, args: ["lsp"] }, options);
  try {
    await client.start();
  } catch {
    window.showErrorMessage("`dia lsp` didn't start. Install dia with its extra `lsp`, or set `dia.path`.");
  }
}

function activate(context) {
  const options = {
    documentSelector: [{ language: "dia", scheme: "file" }, { language: "dia", scheme: "untitled" }],
    outputChannel: window.createOutputChannel("dia"),
    synchronize: { fileEvents: workspace.createFileSystemWatcher("**/*.dia") },
  };
  // A folder chooses the program, by its settings or its .venv, so it must be trusted.
  const restart = () => (restarted = restarted.then(stop).finally(() => workspace.isTrusted && start(options)));
  context.subscriptions.push(
    options.outputChannel,
    options.synchronize.fileEvents,
    commands.registerCommand("dia.restart", restart),
    workspace.onDidGrantWorkspaceTrust(restart),
    workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("dia.path") && restart()),
  );
  restart();
}

module.exports = { activate, deactivate: stop };
