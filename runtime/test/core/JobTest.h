// Runs the toy program as a user would, under mpirun, and reads what it leaves behind.
#pragma once

#include "TestFiles.h"
#include "formats/Safetensors.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <numeric>
#include <thread>

namespace partita::runtime {

namespace fs = std::filesystem;
using std::to_string;

constexpr Index sampleCount = 29, vocabulary = 7, batchSize = 12;

struct Mesh {
  int pp = 1, dp = 1, tp = 1;
};

/// Sample s is the tokens {s % 7, s / 7}. The table starts as 0, 1, 2..., and bias[j] is j + 1.
class JobTest : public FolderTest {
protected:
  void SetUp() override {
    FolderTest::SetUp();
    fs::copy(TOY_JOB, folder / "toy");
    writeWeights("toy.weights", 0);
    writeData();
  }

  void TearDown() override {
    if (background > 0) {
      signalRank(0, SIGKILL);
      finish(background);
    }
    FolderTest::TearDown();
  }

  void writeWeights(const std::string &name, float first) {
    std::vector<float> table(vocabulary * width);
    std::vector<double> bias(width);
    std::iota(table.begin(), table.end(), first);
    std::iota(bias.begin(), bias.end(), 1);
    const std::string columns = to_string(width), middle = to_string(table.size() * 4);
    write(name, safetensors(R"({"__metadata__":{"format":"partita-weights","version":"1"},)"
                            R"("table":{"dtype":"F32","shape":[7,)" +
                                columns + R"(],"data_offsets":[0,)" + middle +
                                R"(]},"bias":{"dtype":"F64","shape":[)" + columns +
                                R"(],"data_offsets":[)" + middle + "," +
                                to_string(table.size() * 4 + width * 8) + "]}}",
                            bytesIn(table) + bytesIn(bias)));
  }

  void writeData(Index changedSample = 0, Index token = 0) {
    std::vector<Index> tokens;
    for (Index sample = 0; sample < sampleCount; ++sample)
      tokens.insert(tokens.end(), {sample % vocabulary, sample / vocabulary});
    tokens[changedSample * 2] = token;
    write("data", safetensors(R"({"tokens":{"dtype":"I64","shape":[29,2],"data_offsets":[0,464]}})",
                              bytesIn(tokens)));
  }

  /// Each rank notes its process in pid<rank>, and runs `beforeRank` first.
  pid_t start(Mesh mesh, const std::string &flags) {
    const int ranks = forcedRanks > 0 ? forcedRanks : mesh.pp * mesh.dp * mesh.tp;
    const std::string command =
        "cd '" + folder.string() + "' && export " MPI_VARIABLES " TOY_MESH='" + to_string(mesh.pp) +
        " " + to_string(mesh.dp) + " " + to_string(mesh.tp) + "' " +
        "TOY_WIDTH=" + to_string(width) + (optimizer.empty() ? "" : " TOY_OPTIMIZER=" + optimizer) +
        " && exec " + (ranks > 1 ? "'" MPIRUN "' " MPIRUN_FLAGS " -n " + to_string(ranks) : "") +
        " sh -c 'RANK=${OMPI_COMM_WORLD_RANK:-0}; HERE=$PWD; echo $$ >pid$RANK; " + beforeRank +
        " exec \"$HERE/toy\" --data \"$HERE/data\" --out run " + flags +
        "' </dev/null >stdout 2>stderr";
    const pid_t process = fork();
    if (process == 0)
      _exit(execl("/bin/sh", "sh", "-c", command.c_str(), nullptr));
    return process;
  }

  int finish(pid_t process) {
    int status = 0;
    waitpid(process, &status, 0);
    background = process == background ? 0 : background;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  testing::AssertionResult exits(int status, Mesh mesh, const std::string &flags,
                                 const std::string &message = "") {
    if (const int found = finish(start(mesh, flags)); found != status)
      return testing::AssertionFailure() << "exit status " << found << "\n" << read("stderr");
    return mentions(read("stderr"), message);
  }

  /// Returns when an endless job has logged five more steps.
  void startEndless(Mesh mesh, const std::string &flags) {
    const std::size_t wanted = logged("step").size() + 5;
    background = start(mesh, "--steps 1000000000 " + flags);
    while (logged("step").size() < wanted) {
      if (waitpid(background, nullptr, WNOHANG) != 0) {
        background = 0;
        throw std::runtime_error("the job ended: " + read("stderr"));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    rankProcesses.clear();
    for (int rank = 0; rank < mesh.pp * mesh.dp * mesh.tp; ++rank)
      rankProcesses.push_back(std::stoi(read("pid" + to_string(rank))));
  }

  void signalRank(int rank, int signal) { kill(rankProcesses.at(rank), signal); }

  [[nodiscard]] std::vector<double> logged(const std::string &key, const std::string &run = "run",
                                           const std::string &file = "metrics") const {
    std::vector<double> values;
    std::istringstream lines(read(run + "/" + file + ".jsonl"));
    for (std::string line; std::getline(lines, line) && !lines.eof();)
      values.push_back(std::stod(line.substr(line.find('"' + key + '"') + key.size() + 3)));
    return values;
  }

  [[nodiscard]] std::vector<double> tensor(const std::string &file, const std::string &name) const {
    const StoredTensor stored = readSafetensors(folder / file).tensors.at(name);
    std::vector<double> values(elementCount(stored.shape));
    const std::string bytes = stored.file->readText(stored.offset, stored.checkExtent());
    EXPECT_FALSE(convertElements(stored.type, bytes.data(), ElementType::F64, values.data(),
                                 std::ssize(values)));
    return values;
  }

  static std::string checkpoint(std::size_t step) {
    return "/checkpoint-" + std::string(8 - to_string(step).size(), '0') + to_string(step);
  }

  void expectSameAsUnbrokenRun(std::size_t steps) {
    ASSERT_TRUE(exits(0, {}, "--out unbroken --steps " + to_string(steps)));
    EXPECT_EQ(logged("step"), logged("step", "unbroken"));
    EXPECT_EQ(logged("loss"), logged("loss", "unbroken"));
    ASSERT_TRUE(exists("run" + checkpoint(steps)));
    for (const char *file : {"/weights.safetensors", "/optimizer.safetensors"})
      EXPECT_EQ(read("run" + checkpoint(steps) + file),
                read("unbroken" + checkpoint(steps) + file));
  }

  void flipLastBit(const std::string &name) {
    std::string contents = read(name);
    contents.back() ^= 1;
    write(name, contents);
  }

  std::string optimizer = "sgd", beforeRank;
  Index width = 5;
  int forcedRanks = 0;
  pid_t background = 0;
  std::vector<pid_t> rankProcesses;
};

} // namespace partita::runtime
