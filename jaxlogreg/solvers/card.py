def suits(task): return False
