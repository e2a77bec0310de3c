// Prints each value of a kernel's body where it is first needed: once a row, or in a pass along it.
#include "KernelText.h"

#include "Expressions.h"
#include "KernelForm.h"
#include "dialects/Exec/Walks.h"

#include "llvm/ADT/MapVector.h"

#include <map>

using namespace mlir;
using partita::exec::Layout;

namespace partita::emit {

namespace {
/// The terms of the offset that `counter` stands for, as it counts through `walk`.
void addTerms(const Layout &walk, StringRef counter, SmallVector<std::string> &terms) {
  const Layout merged = walk.collapsed();
  const graph::Shape inside = graph::rowMajorStrides(merged.shape);
  for (auto [index, size, stride] : llvm::enumerate(merged.shape, merged.strides)) {
    if (stride == 0)
      continue;
    std::string term = counter.str();
    if (inside[index] > 1)
      term += render(" / {0}", inside[index]);
    if (index > 0)
      term += render(" % {0}", size);
    terms.push_back(stride == 1 ? term : render("{0} * {1}", term, stride));
  }
}

StringRef reductionName(graph::Combiner combiner) {
  static constexpr std::array names{"Sum", "Product", "Max", "Min"};
  return names[static_cast<size_t>(combiner)];
}

class KernelPrinter {
public:
  KernelPrinter(exec::KernelOp kernel, bool isBatched,
                function_ref<std::string(exec::TableOp)> nameOfTable)
      : kernel(kernel), form(kernel, isBatched), isBatched(isBatched), nameOfTable(nameOfTable) {}

  FailureOr<KernelText> print() {
    printShape();
    if (form.byColumns)
      printColumnForm();
    else
      printRowForm();
    if (dist::attr::offloaded(kernel->getParentOp()))
      printViews();
    if (unsupported)
      return emitError(unsupported->getLoc())
             << "node '" << graph::nodeNameOf(unsupported->getLoc()) << "' needs "
             << unsupported->getName() << " on " << unsupported->getOperand(0).getType()
             << ", which kernels lack";
    return KernelText{fields + text,
                      isBatched        ? "launchInBatch"
                      : form.byColumns ? "launchColumns"
                                       : "launchRows",
                      arguments};
  }

private:
  void printShape() {
    out << render("static constexpr Index rows = {0}, columns = {1}{2}{3};\n", form.rows,
                  form.columns,
                  form.runs.length > 1 ? render(", runLength = {0}", form.runs.length) : "",
                  form.runs.skew > 0 ? render(", skew = {0}", form.runs.skew) : "");
    out << render("static constexpr bool {0}fits32Bits = {1};\n",
                  form.byColumns ? "" : render("reduces = {0}, ", !form.combines.empty()),
                  form.fits32Bits());
  }

  std::string offsetOf(const Layout &walk) const {
    SmallVector<std::string> terms;
    addTerms(form.rowsOf(walk), form.byColumns ? "column" : "row", terms);
    addTerms(form.lineOf(walk), form.byColumns ? "row" : "column", terms);
    return terms.empty() ? "0" : llvm::join(terms, " + ");
  }

  /// The member that holds a view's first element, or a scalar from outside.
  std::string fieldOf(Value value) {
    const auto *found = llvm::find(arguments, value);
    const bool isView = isa<MemRefType>(value.getType());
    const std::string name = render("{0}{1}", isView ? "p" : "s", found - arguments.begin());
    if (found != arguments.end())
      return name;
    arguments.push_back(value);
    const bool isWritten = llvm::any_of(value.getUsers(), [&](Operation *user) {
      return isa<exec::WriteOp>(user) && user->getParentOp() == kernel;
    });
    fields +=
        isView ? render("{0}{1} *{2};\n", isWritten ? "" : "const ",
                        storageType(exec::viewType(value).getElementType()), name)
               // Without padding between members, equal launches have equal bytes.
               : render("{0} {1};\n",
                        value.getType().isInteger() ? "Index" : computeType(value.getType()), name);
    return name;
  }

  std::string elementOf(Value view, StringRef further = "") {
    const Layout walk = Layout::of(view);
    if (auto table = exec::bufferOf(view).getDefiningOp<exec::TableOp>())
      return render("{0}[{1} + {2}{3}]", nameOfTable(table), walk.offset, offsetOf(walk), further);
    return render("{0}[{1}{2}]", fieldOf(view), offsetOf(walk), further);
  }

  /// The element that `op` touches. Within a run it is a parameter of the pass.
  std::string placeOf(Operation *op, Value view, StringRef further = "") {
    const std::string element = elementOf(view, further);
    if (!form.isInRun(op))
      return element;
    return runElements.try_emplace(element, render("e{0}", runElements.size())).first->second;
  }

  std::string loaded(Operation *op, Value view, StringRef further = "") {
    const Type type = exec::viewType(view).getElementType();
    const std::string element = placeOf(op, view, further);
    return storageType(type) == computeType(type) ? element
                                                  : render("static_cast<float>({0})", element);
  }

  std::string expression(Operation *op) {
    if (auto read = dyn_cast<exec::ReadOp>(op))
      return loaded(op, read.getView());
    if (auto lookup = dyn_cast<exec::LookupOp>(op)) {
      const std::string index = nameOf(lookup.getIndex());
      const std::string isInside = render("{0} >= 0 && {0} < {1}", index, lookup.getLimit());
      // A run is loaded before the test, so it has to lie inside the view in any case.
      const std::string steps =
          form.isInRun(op) ? render("({0} ? {1} : 0)", isInside, index) : index;
      return render(
          "{0} ? {1} : 0", isInside,
          loaded(op, lookup.getView(),
                 render(" + {0} * {1}", steps, static_cast<int64_t>(lookup.getStride()))));
    }
    if (const std::optional<Layout> walk = exec::walkOf(op))
      return offsetOf(*walk);
    const std::optional<std::string> text = expressionOf(
        op, llvm::map_to_vector(op->getOperands(), [&](Value value) { return nameOf(value); }));
    if (!text)
      unsupported = op;
    return text.value_or("");
  }

  /// Prints the value's definition, unless it is in scope.
  std::string nameOf(Value value) {
    if (value.getParentBlock() != kernel.getBody())
      return fieldOf(value);
    if (auto constant = value.getDefiningOp<arith::ConstantOp>())
      return literal(constant.getValue());
    // A half type is computed in floats already.
    if (auto widen = value.getDefiningOp<arith::ExtFOp>(); widen && value.getType().isF32())
      return nameOf(widen.getIn());
    if (!names.contains(value))
      define(value, expression(value.getDefiningOp()));
    return names.at(value);
  }

  void define(Value value, const std::string &initializer) {
    names[value] = render("v{0}", nameCount++);
    out << render("const {0} {1} = {2};\n", computeType(value.getType()), names[value],
                  initializer);
  }

  /// What a write stores, without a rounding that the store repeats.
  static Value storedValue(exec::WriteOp write) {
    auto narrow = write.getValue().getDefiningOp<arith::TruncFOp>();
    return narrow && narrow.getIn().getType().isF32() && !write.getAccumulate() ? narrow.getIn()
                                                                                : write.getValue();
  }

  /// All values come before all stores, so that a kernel can update a state in place.
  void printWrites(ArrayRef<exec::WriteOp> writes) {
    for (exec::WriteOp write : writes) {
      nameOf(storedValue(write));
      if (write.getOffset())
        nameOf(write.getOffset());
    }
    for (exec::WriteOp write : writes) {
      const Type type = write.getValue().getType();
      std::string value = nameOf(storedValue(write));
      if (write.getAccumulate())
        value = render("{0} ? {1} + {2} : {2}", fieldOf(write.getAccumulate()),
                       loaded(write, write.getView()), value);
      if (storageType(type) != computeType(type))
        value = render("{0}({1})", storageType(type), value);
      std::string further;
      if (write.getOffset()) {
        out << render("if ({0} >= 0)\n  ", nameOf(write.getOffset()));
        further = " + " + nameOf(write.getOffset());
      }
      out << placeOf(write, write.getView(), further) << " = " << value << ";\n";
    }
  }

  void inScope(const Twine &opening, StringRef closing, function_ref<void()> printBody) {
    const DenseMap<Value, std::string> outside = names;
    out << opening << " {\n";
    printBody();
    out << "}" << closing << "\n";
    names = outside;
  }

  /// The statements for one column, which return `result` unless it is empty. Where the kernel has
  /// runs, they are handed the elements of the views that suit those.
  void printPass(StringRef result, function_ref<void()> printBody) {
    const size_t start = text.size();
    printBody();
    if (form.runs.length == 1)
      return;
    std::string parameters, elements;
    for (const auto &[element, name] : runElements.takeVector()) {
      parameters += ", auto &" + name;
      elements += ", " + element;
    }
    text.insert(start, render("{0}adjacent(column, [&](auto column{1}){2} {{\n",
                              result.empty() ? "" : "return ", parameters,
                              result.empty() ? "" : render(" -> {0}", result)));
    out << "}" << elements << ");\n";
  }

  /// The host overlaps a kernel with the copies that touch none of these.
  void printViews() {
    std::string visits;
    for (auto [index, view] : llvm::enumerate(arguments)) {
      if (!isa<MemRefType>(view.getType()))
        continue;
      const Layout walk = Layout::of(view);
      if (llvm::any_of(view.getUsers(), llvm::IsaPred<exec::LookupOp>) ||
          llvm::any_of(walk.strides, [](int64_t stride) { return stride < 0; }))
        return;
      visits += render("visit(p{0}, {1});\n", index, walk.extent() - walk.offset);
    }
    inScope("void forEachView(auto &visit) const", "", [&] { out << visits; });
  }

  std::string reductionOf(exec::CombineOp combine) const {
    return render("{0}<{1}>", reductionName(combine.getCombiner()), totalType(combine));
  }

  static std::string totalType(exec::CombineOp combine) {
    return isa<IntegerType>(combine.getType()) ? "Index" : computeType(combine.getType());
  }

  void printRowForm() {
    inScope("PARTITA_KERNEL void operator()(auto row, auto lanes) const", "", [&] {
      // A kernel of one element may overwrite what it reads, which only one lane must then do.
      for (Operation &op : *kernel.getBody()) {
        if (auto combine = dyn_cast<exec::CombineOp>(op))
          printCombine(combine);
        else if (op.getNumResults() == 1 && !form.isAlongRow(&op) &&
                 (!form.combines.empty() || !form.elementWrites.empty()))
          nameOf(op.getResult(0));
      }
      if (!form.elementWrites.empty())
        inScope("lanes.each([&](auto column)", ");",
                [&] { printPass("", [&] { printWrites(form.elementWrites); }); });
      if (!form.rowWrites.empty())
        inScope("lanes.once([&]", ");", [&] { printWrites(form.rowWrites); });
    });
  }

  void printCombine(exec::CombineOp combine) {
    const std::string name = render("v{0}", nameCount++);
    inScope(render("const {0} {1} = lanes.reduce({2}{{}, [&](auto column){3}",
                   computeType(combine.getType()), name, reductionOf(combine),
                   form.runs.length > 1 ? "" : render(" -> {0}", totalType(combine))),
            ");", [&] { printPass(totalType(combine), [&] { printReturn(combine.getInput()); }); });
    names[combine] = name;
  }

  void printReturn(Value value) {
    const std::string name = nameOf(value);
    out << "return " << name << ";\n";
  }

  void printColumnForm() {
    exec::CombineOp combine = form.combines[0];
    out << render("using Reduction = {0};\n", reductionOf(combine));
    inScope(render("PARTITA_KERNEL {0} term(auto row, auto column) const",
                   form.runs.length > 1 ? "auto" : totalType(combine)),
            "", [&] {
              printPass(totalType(combine), [&] {
                nameOf(combine.getInput());
                printWrites(form.elementWrites);
                printReturn(combine.getInput());
              });
            });
    inScope(render("PARTITA_KERNEL void finish(Index column, {0} total) const",
                   computeType(combine.getType())),
            "", [&] {
              names[combine] = "total";
              printWrites(form.rowWrites);
            });
  }

  exec::KernelOp kernel;
  const KernelForm form;
  bool isBatched;
  function_ref<std::string(exec::TableOp)> nameOfTable;
  /// The parameters of the current pass, by the elements that they stand for.
  llvm::MapVector<std::string, std::string, std::map<std::string, unsigned>> runElements;

  SmallVector<Value> arguments;
  DenseMap<Value, std::string> names;
  unsigned nameCount = 0;
  Operation *unsupported = nullptr;
  std::string fields, text;
  llvm::raw_string_ostream out{text};
};
} // namespace

FailureOr<KernelText> printKernel(exec::KernelOp kernel, bool isBatched,
                                  function_ref<std::string(exec::TableOp)> nameOfTable) {
  return KernelPrinter(kernel, isBatched, nameOfTable).print();
}

} // namespace partita::emit
