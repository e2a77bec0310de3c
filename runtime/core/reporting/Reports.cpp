// Each line leaves in one write.
#include "Reports.h"

#include "formats/logs/Line.h"

#include <cstdio>

namespace partita::runtime {
namespace {

void print(const Line &line) {
  std::fwrite(line.text().data(), 1, line.text().size(), stdout);
  std::fflush(stdout);
}

} // namespace

void printScore(Index step, const Score &score) {
  Line line;
  line.add("step {}  evaluation loss {:.4f}", step, score.loss);
  if (score.accuracy)
    line.add("  accuracy {:.4f}", *score.accuracy);
  line.add("\n");
  print(line);
}

ProgressLine::ProgressLine(const char *unit, Index done, Index total, Index tokensPerSample)
    : unit(unit), first(done), total(total), tokensPerSample(tokensPerSample) {}

void ProgressLine::advance(Index done, double samples, std::optional<double> loss, double mfu) {
  samplesSincePrinted += samples;
  const double interval = sinceStart.seconds() < 60 ? 1 : 10;
  if (hasPrinted && done < total && sincePrinted.seconds() < interval)
    return;

  Line line;
  line.add("{} {}/{}", unit, done, total);
  if (loss)
    line.add("  loss {:.4f}", *loss);
  const double speed = samplesSincePrinted / sincePrinted.seconds();
  if (tokensPerSample > 0)
    line.add("  {:.0f} tokens/s  ", speed * static_cast<double>(tokensPerSample));
  else
    line.add("  {:.1f} samples/s  ", speed);
  if (mfu > 0)
    line.add("MFU {:.1f}%  ", 100 * mfu);
  const double left = static_cast<double>(total - done) / static_cast<double>(done - first);
  line.addDuration(sinceStart.seconds() * (done < total ? left : 1));
  line.add(" {}\n", done < total ? "left" : "in all");
  print(line);

  hasPrinted = true;
  sincePrinted = {};
  samplesSincePrinted = 0;
}

} // namespace partita::runtime
