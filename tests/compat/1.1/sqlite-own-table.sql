PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE goods (code VARCHAR(128)  PRIMARY KEY,
      units BIGINT, revision BIGINT NOT NULL DEFAULT 0, title VARCHAR(40) DEFAULT 'untitled');
INSERT INTO goods VALUES('EXTRA',30,8,'untitled');
INSERT INTO goods VALUES('007',8,1,'untitled');
INSERT INTO goods VALUES('CABLE',65,7,'untitled');
INSERT INTO goods VALUES('LAST',0,1,'untitled');
INSERT INTO goods VALUES('LIMITED',8,1,'untitled');
INSERT INTO goods VALUES('O''Brien "5\8" 100%',8,1,'untitled');
INSERT INTO goods VALUES('OVER',5,0,'untitled');
INSERT INTO goods VALUES('PHONE',101,8,'untitled');
INSERT INTO goods VALUES('RESEEDED',8,2,'untitled');
INSERT INTO goods VALUES('SOON',5,0,'untitled');
INSERT INTO goods VALUES('UNTOUCHED',9007199254740993,0,'untitled');
INSERT INTO goods VALUES('phone',8,1,'untitled');
INSERT INTO goods VALUES('~tilde',8,1,'untitled');
INSERT INTO goods VALUES('éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé',8,1,'untitled');
INSERT INTO goods VALUES('茶 壶',8,1,'untitled');
CREATE TABLE IF NOT EXISTS "stockcas_orders" (
  id TEXT NOT NULL PRIMARY KEY,
  state VARCHAR(16) NOT NULL,
  buyer TEXT,
  created_at BIGINT NOT NULL,
  expires_at BIGINT
) WITHOUT ROWID;
INSERT INTO stockcas_orders VALUES('at-limit','sold','ann',1798549105422,NULL);
INSERT INTO stockcas_orders VALUES('before-reseed','sold',NULL,1798549105456,NULL);
INSERT INTO stockcas_orders VALUES('cancelled','cancelled',NULL,1798549104112,NULL);
INSERT INTO stockcas_orders VALUES('confirmed','sold',NULL,1798549104050,NULL);
INSERT INTO stockcas_orders VALUES('expired','expired',NULL,1798549104142,NULL);
INSERT INTO stockcas_orders VALUES('held','held','bob',1798549104084,1798635504098);
INSERT INTO stockcas_orders VALUES('late','sold','cat',1798549101678,NULL);
INSERT INTO stockcas_orders VALUES('overdue','held',NULL,1798549105496,1798549106496);
INSERT INTO stockcas_orders VALUES('part-refunded','sold',NULL,1798549105305,NULL);
INSERT INTO stockcas_orders VALUES('refunded','refunded',NULL,1798549105273,NULL);
INSERT INTO stockcas_orders VALUES('sold','sold','ann',1798549104033,NULL);
INSERT INTO stockcas_orders VALUES('tombstone','cancelled',NULL,1798549105339,NULL);
INSERT INTO stockcas_orders VALUES('订单 1','sold','Zoë',1798549105440,NULL);
CREATE TABLE IF NOT EXISTS "stockcas_movements" (
  id INTEGER PRIMARY KEY,
  sku TEXT NOT NULL,
  kind VARCHAR(16) NOT NULL,
  order_id TEXT,
  adjustment_id TEXT,
  delta BIGINT NOT NULL,
  balance BIGINT,
  created_at BIGINT NOT NULL
);
INSERT INTO stockcas_movements VALUES(1,'','seed',NULL,NULL,0,0,1798549101533);
INSERT INTO stockcas_movements VALUES(2,'EXTRA','hold','late',NULL,-1,36,1798549101678);
INSERT INTO stockcas_movements VALUES(3,'EXTRA','amend','late','edit-1',-3,33,1798549101692);
INSERT INTO stockcas_movements VALUES(4,'EXTRA','expire','late',NULL,4,37,1798549103847);
INSERT INTO stockcas_movements VALUES(5,'EXTRA','confirm_late','late',NULL,-4,33,1798549103877);
INSERT INTO stockcas_movements VALUES(6,'EXTRA','refund','late','broken-1',1,34,1798549103918);
INSERT INTO stockcas_movements VALUES(7,'EXTRA','write_off','late','broken-1',-1,33,1798549103918);
INSERT INTO stockcas_movements VALUES(8,'EXTRA','adjust',NULL,'damage-1',-2,31,1798549103935);
INSERT INTO stockcas_movements VALUES(9,'EXTRA','count',NULL,'shelf-1',-1,30,1798549103975);
INSERT INTO stockcas_movements VALUES(10,'CABLE','sell','sold',NULL,-3,47,1798549104033);
INSERT INTO stockcas_movements VALUES(11,'PHONE','sell','sold',NULL,-2,98,1798549104033);
INSERT INTO stockcas_movements VALUES(12,'PHONE','hold','confirmed',NULL,-1,97,1798549104050);
INSERT INTO stockcas_movements VALUES(13,'PHONE','confirm','confirmed',NULL,0,97,1798549104065);
INSERT INTO stockcas_movements VALUES(14,'PHONE','hold','held',NULL,-3,94,1798549104084);
INSERT INTO stockcas_movements VALUES(15,'CABLE','hold','cancelled',NULL,-4,43,1798549104112);
INSERT INTO stockcas_movements VALUES(16,'CABLE','cancel','cancelled',NULL,4,47,1798549104125);
INSERT INTO stockcas_movements VALUES(17,'CABLE','hold','expired',NULL,-5,42,1798549104142);
INSERT INTO stockcas_movements VALUES(18,'CABLE','expire','expired',NULL,5,47,1798549105257);
INSERT INTO stockcas_movements VALUES(19,'PHONE','sell','refunded',NULL,-4,90,1798549105273);
INSERT INTO stockcas_movements VALUES(20,'PHONE','refund','refunded',NULL,4,94,1798549105287);
INSERT INTO stockcas_movements VALUES(21,'CABLE','sell','part-refunded',NULL,-2,45,1798549105305);
INSERT INTO stockcas_movements VALUES(22,'PHONE','sell','part-refunded',NULL,-5,89,1798549105305);
INSERT INTO stockcas_movements VALUES(23,'PHONE','refund','part-refunded','return-1',2,91,1798549105320);
INSERT INTO stockcas_movements VALUES(24,'CABLE','restock',NULL,'delivery-1',20,65,1798549105353);
INSERT INTO stockcas_movements VALUES(25,'PHONE','restock',NULL,'delivery-1',10,101,1798549105353);
INSERT INTO stockcas_movements VALUES(26,'LIMITED','sell','at-limit',NULL,-2,8,1798549105422);
INSERT INTO stockcas_movements VALUES(27,'007','sell','订单 1',NULL,-1,8,1798549105440);
INSERT INTO stockcas_movements VALUES(28,'O''Brien "5\8" 100%','sell','订单 1',NULL,-1,8,1798549105440);
INSERT INTO stockcas_movements VALUES(29,'phone','sell','订单 1',NULL,-1,8,1798549105440);
INSERT INTO stockcas_movements VALUES(30,'~tilde','sell','订单 1',NULL,-1,8,1798549105440);
INSERT INTO stockcas_movements VALUES(31,'éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé','sell','订单 1',NULL,-1,8,1798549105440);
INSERT INTO stockcas_movements VALUES(32,'茶 壶','sell','订单 1',NULL,-1,8,1798549105440);
INSERT INTO stockcas_movements VALUES(33,'RESEEDED','sell','before-reseed',NULL,-1,2,1798549105456);
INSERT INTO stockcas_movements VALUES(34,'RESEEDED','seed',NULL,NULL,6,8,1798549105476);
INSERT INTO stockcas_movements VALUES(35,'LAST','hold','overdue',NULL,-1,0,1798549105496);
CREATE TABLE IF NOT EXISTS "stockcas_adjustments" (
  kind VARCHAR(16) NOT NULL,
  id TEXT NOT NULL,
  content TEXT NOT NULL,
  note TEXT,
  PRIMARY KEY (kind, id)
) WITHOUT ROWID;
INSERT INTO stockcas_adjustments VALUES('adjust','damage-1',replace('\nEXTRA	-2','\n',char(10)),'water damage');
INSERT INTO stockcas_adjustments VALUES('amend','edit-1',replace('late\nEXTRA	4','\n',char(10)),NULL);
INSERT INTO stockcas_adjustments VALUES('count','shelf-1',replace('\nEXTRA	30\n	as of 1798549103975','\n',char(10)),NULL);
INSERT INTO stockcas_adjustments VALUES('refund','broken-1',replace('late\nEXTRA	1\n	not restocked','\n',char(10)),NULL);
INSERT INTO stockcas_adjustments VALUES('refund','return-1',replace('part-refunded\nPHONE	2','\n',char(10)),NULL);
INSERT INTO stockcas_adjustments VALUES('restock','delivery-1',replace('\nCABLE	20\nPHONE	10','\n',char(10)),NULL);
CREATE TABLE IF NOT EXISTS "stockcas_rules" (
  sku TEXT NOT NULL PRIMARY KEY,
  per_buyer BIGINT,
  opens BIGINT,
  closes BIGINT
) WITHOUT ROWID;
INSERT INTO stockcas_rules VALUES('LIMITED',2,1577836800000,7226582400000);
INSERT INTO stockcas_rules VALUES('OVER',NULL,NULL,1577836800000);
INSERT INTO stockcas_rules VALUES('SOON',NULL,7226582400000,NULL);
CREATE TABLE IF NOT EXISTS "stockcas_schema" (
  version BIGINT NOT NULL PRIMARY KEY
) WITHOUT ROWID;
INSERT INTO stockcas_schema VALUES(2);
CREATE TABLE IF NOT EXISTS "stockcas_settings" (
  id BIGINT NOT NULL PRIMARY KEY,
  stock_table TEXT NOT NULL,
  sku_column TEXT NOT NULL,
  quantity_column TEXT NOT NULL,
  version_column TEXT NOT NULL,
  events BIGINT NOT NULL,
  pruned_before BIGINT
) WITHOUT ROWID;
INSERT INTO stockcas_settings VALUES(1,'goods','code','units','revision',1,1798549101645);
CREATE TABLE IF NOT EXISTS "stockcas_events" (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  order_id TEXT NOT NULL,
  kind VARCHAR(16) NOT NULL,
  state VARCHAR(16) NOT NULL,
  buyer TEXT,
  created_at BIGINT NOT NULL
);
INSERT INTO stockcas_events VALUES(1,'late','hold','held','cat',1798549101678);
INSERT INTO stockcas_events VALUES(2,'late','amend','held','cat',1798549101692);
INSERT INTO stockcas_events VALUES(3,'late','expire','expired','cat',1798549103847);
INSERT INTO stockcas_events VALUES(4,'late','confirm','sold','cat',1798549103877);
INSERT INTO stockcas_events VALUES(5,'late','refund','sold','cat',1798549103918);
INSERT INTO stockcas_events VALUES(6,'sold','sell','sold','ann',1798549104033);
INSERT INTO stockcas_events VALUES(7,'confirmed','hold','held',NULL,1798549104050);
INSERT INTO stockcas_events VALUES(8,'confirmed','confirm','sold',NULL,1798549104065);
INSERT INTO stockcas_events VALUES(9,'held','hold','held','bob',1798549104084);
INSERT INTO stockcas_events VALUES(10,'held','extend','held','bob',1798549104098);
INSERT INTO stockcas_events VALUES(11,'cancelled','hold','held',NULL,1798549104112);
INSERT INTO stockcas_events VALUES(12,'cancelled','cancel','cancelled',NULL,1798549104125);
INSERT INTO stockcas_events VALUES(13,'expired','hold','held',NULL,1798549104142);
INSERT INTO stockcas_events VALUES(14,'expired','expire','expired',NULL,1798549105257);
INSERT INTO stockcas_events VALUES(15,'refunded','sell','sold',NULL,1798549105273);
INSERT INTO stockcas_events VALUES(16,'refunded','refund','refunded',NULL,1798549105287);
INSERT INTO stockcas_events VALUES(17,'part-refunded','sell','sold',NULL,1798549105305);
INSERT INTO stockcas_events VALUES(18,'part-refunded','refund','sold',NULL,1798549105320);
INSERT INTO stockcas_events VALUES(19,'tombstone','cancel','cancelled',NULL,1798549105339);
INSERT INTO stockcas_events VALUES(20,'at-limit','sell','sold','ann',1798549105422);
INSERT INTO stockcas_events VALUES(21,'订单 1','sell','sold','Zoë',1798549105440);
INSERT INTO stockcas_events VALUES(22,'before-reseed','sell','sold',NULL,1798549105456);
INSERT INTO stockcas_events VALUES(23,'overdue','hold','held',NULL,1798549105496);
CREATE TABLE IF NOT EXISTS "stockcas_counts" (
  sku TEXT NOT NULL PRIMARY KEY,
  as_of BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO stockcas_counts VALUES('EXTRA',1798549103975);
CREATE TABLE IF NOT EXISTS "stockcas_totals" (
  sku TEXT NOT NULL PRIMARY KEY,
  through_id BIGINT NOT NULL,
  balance BIGINT NOT NULL,
  ordered BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO stockcas_totals VALUES('EXTRA',1,37,3);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('stockcas_events',23);
CREATE INDEX "stockcas_orders_buyer" ON "stockcas_orders" (buyer, created_at) WHERE buyer IS NOT NULL;
CREATE INDEX "stockcas_orders_expiry" ON "stockcas_orders" (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX "stockcas_movements_sku" ON "stockcas_movements" (sku, id);
CREATE INDEX "stockcas_movements_order" ON "stockcas_movements" (order_id, sku);
CREATE INDEX "stockcas_events_order" ON "stockcas_events" (order_id);
COMMIT;
