// Creation and rewiring of functions and their calls.
#include "dialects/Graph/Capture.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace partita::graph {

namespace {
void updateType(func::FuncOp function) {
  function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                     resultsOf(function).getTypes()));
}
} // namespace

func::FuncOp declareFunction(SymbolTable &symbols, Location location, const Twine &name) {
  OpBuilder builder(location.getContext());
  auto function =
      builder.create<func::FuncOp>(location, name.str(), builder.getFunctionType({}, {}));
  function.setPrivate();
  builder.setInsertionPointToEnd(function.addEntryBlock());
  builder.create<func::ReturnOp>(location);
  symbols.insert(function);
  return function;
}

EntryOp declareEntry(SymbolTable &symbols, EntryKind kind) {
  Operation *module = symbols.getOp();
  auto entry = OpBuilder(module->getContext())
                   .create<EntryOp>(module->getLoc(), runtime::enumName(kind), kind, nullptr,
                                    nullptr, nullptr, nullptr, nullptr, nullptr);
  Block &all = module->getRegion(0).front();
  const EntryOp main = mainEntryOf(module);
  symbols.insert(entry, std::find_if_not(main ? main->getIterator() : all.begin(), all.end(),
                                         llvm::IsaPred<EntryOp>));
  return entry;
}

func::FuncOp entryFunction(SymbolTable &symbols, EntryPart part) {
  Operation *module = symbols.getOp();
  EntryOp main = mainEntryOf(module);
  if (!main)
    main = declareEntry(symbols, EntryKind::Infer);
  if (const func::FuncOp function = main.getFunction(part, symbols))
    return function;
  constexpr std::array names{"count", "prologue", "model", "epilogue"};
  func::FuncOp function =
      declareFunction(symbols, module->getLoc(), names[llvm::to_underlying(part)]);
  function.setPublic();
  for (EntryOp entry : module->getRegion(0).getOps<EntryOp>())
    if (!entry.getFunction(part, symbols))
      entry.setFunction(part, function);
  return function;
}

SmallVector<func::FuncOp> bodiesOf(const SymbolTable &symbols) {
  llvm::SetVector<func::FuncOp, SmallVector<func::FuncOp>> bodies;
  for (EntryOp entry : symbols.getOp()->getRegion(0).getOps<EntryOp>())
    if (const func::FuncOp body = entry.getFunction(EntryPart::Body, symbols))
      bodies.insert(body);
  return bodies.takeVector();
}

void setResults(func::FuncOp function, ValueRange results) {
  function.front().getTerminator()->setOperands(llvm::to_vector(results));
  updateType(function);
}

SmallVector<Value> capture(func::FuncOp function, function_ref<bool(Value)> shouldClone) {
  Block &body = function.front();
  SmallVector<Value> captured;
  IRMapping local;
  OpBuilder builder(function.getContext());

  // Operands are brought in first, with a stack of our own, since chains can be thousands long.
  auto bringIn = [&](Value wanted) {
    SmallVector<Value> pending{wanted};
    while (!pending.empty()) {
      const Value value = pending.back();
      Operation *producer = value.getDefiningOp();
      if (local.contains(value)) {
        pending.pop_back();
      } else if (!producer || !shouldClone(value)) {
        captured.push_back(value);
        local.map(value, body.addArgument(value.getType(), value.getLoc()));
      } else if (auto missing =
                     llvm::find_if_not(producer->getOperands(),
                                       [&](Value operand) { return local.contains(operand); });
                 missing != producer->operand_end()) {
        pending.push_back(*missing);
      } else {
        builder.clone(*producer, local);
      }
    }
    return local.lookup(wanted);
  };

  for (Operation &op : body) {
    builder.setInsertionPoint(&op);
    for (OpOperand &operand : op.getOpOperands())
      if (operand.get().getParentBlock() != &body)
        operand.set(bringIn(operand.get()));
  }
  updateType(function);
  return captured;
}

bool isFree(Value value) {
  Operation *op = value.getDefiningOp();
  return op && (isView(op) || isa<arith::ConstantOp, LoadOp, PerInstanceOp, SequenceOp>(op));
}

void eraseDeadOps(func::FuncOp function) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
}

CallOp replaceCall(CallOp call, func::FuncOp callee, ValueRange arguments,
                   ArrayRef<int64_t> oldResults) {
  auto replacement = OpBuilder(call).create<CallOp>(call.getLoc(), callee.getResultTypes(),
                                                    callee.getSymName(), call.getInstance(),
                                                    arguments, call.getKind(), call.getLayer());
  for (auto [result, place] : llvm::zip(call.getResults(), oldResults))
    if (place >= 0)
      result.replaceAllUsesWith(replacement.getResult(place));
  // What was noted of each result follows it.
  for (const NamedAttribute note : call->getDiscardableAttrs()) {
    const auto old = dyn_cast<DenseBoolArrayAttr>(note.getValue());
    if (!old)
      continue;
    SmallVector<bool> flags(replacement.getNumResults());
    for (auto [flag, place] : llvm::zip(old.asArrayRef(), oldResults))
      if (place >= 0)
        flags[place] = flag;
    replacement->setAttr(note.getName(), DenseBoolArrayAttr::get(call.getContext(), flags));
  }
  call.erase();
  return replacement;
}

SmallVector<CallOp> callsOf(func::FuncOp function) {
  SmallVector<CallOp> calls;
  for (func::FuncOp caller : function->getParentOfType<ModuleOp>().getOps<func::FuncOp>())
    for (CallOp call : caller.getOps<CallOp>())
      if (call.getCalleeAttr().getAttr() == function.getSymNameAttr())
        calls.push_back(call);
  return calls;
}

Operation *previousCall(Operation *call) {
  for (Operation *op = call->getPrevNode(); op; op = op->getPrevNode())
    if (isa<CallOp>(op))
      return op;
  return call;
}

} // namespace partita::graph
